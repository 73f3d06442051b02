<?php

// Laravel's own broadcaster sends an event to two channels, through phpredis.

declare(strict_types=1);

use Illuminate\Broadcasting\Broadcasters\RedisBroadcaster;
use Illuminate\Container\Container;
use Illuminate\Redis\RedisManager;

require 'Illuminate/Broadcasting/autoload.php';
require 'Illuminate/Container/autoload.php';
require 'Illuminate/Redis/autoload.php';

[, $host, $port] = $argv;
$server = ['host' => $host, 'port' => (int) $port, 'read_timeout' => 30];
$redis = new RedisManager(new Container(), 'phpredis', ['default' => $server]);
$broadcaster = new RedisBroadcaster($redis, 'default', 'app:');

$broadcaster->broadcast(['orders', 'private-user.7'], 'OrderShipped', ['id' => 7]);

// phpredis keeps an error to itself.
echo $redis->connection()->client()->getLastError() ?? "sent\n";
