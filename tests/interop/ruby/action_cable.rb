# frozen_string_literal: true

# Two Action Cable servers that share nothing but the broker. Run as `ruby action_cable.rb HOST PORT`.

require "logger"
require "timeout"
require "active_support/all"
require "action_cable"

HOST = ARGV.fetch(0)
PORT = Integer(ARGV.fetch(1))
PATIENCE_SECONDS = 20

def start_server
  config = ActionCable::Server::Configuration.new
  config.cable = { adapter: "redis", url: "redis://#{HOST}:#{PORT}/1", channel_prefix: "app" }
                 .with_indifferent_access
  config.logger = Logger.new(nil)
  ActionCable::Server::Base.new(config: config)
end

def take(queue, count)
  Timeout.timeout(PATIENCE_SECONDS) { Array.new(count) { queue.pop } }
end

# Returns the listener, which is needed to unsubscribe.
def stream(server, name, inbox)
  acks = Queue.new
  listener = ->(json) { inbox << ActiveSupport::JSON.decode(json) }
  server.pubsub.subscribe(name, listener, -> { acks << name })
  take(acks, 1)
  listener
end

def assert_equal(expected, actual)
  raise "expected #{expected.inspect}, got #{actual.inspect}" unless expected == actual
end

sender = start_server
receiver = start_server
inbox = Queue.new
listener = stream(receiver, "chat", inbox)

sent = Array.new(200) { |number| { "number" => number, "text" => "grüße\r\n" } }
sent.each { |message| sender.broadcast("chat", message) }
# Action Cable calls listeners from a pool of threads, so in no set order.
assert_equal(sent, take(inbox, sent.size).sort_by { |message| message["number"] })

receiver.pubsub.unsubscribe("chat", listener)
# This ack follows the one for the unsubscribe.
stream(receiver, "alerts", inbox)
assert_equal(0, sender.pubsub.broadcast("chat", "{}"))
sender.broadcast("alerts", { "last" => true })
assert_equal([{ "last" => true }], take(inbox, 1))

receiver.pubsub.shutdown
puts "delivered"
