"""Makes an operator, an account and a user's .creds file, as NATS's own tool would."""

import base64
import binascii
import json
import os
import subprocess

OPERATOR, ACCOUNT, USER, SEED = 14 << 3, 0, 20 << 3, 18 << 3
# What PKCS #8 puts before an Ed25519 seed.
KEY_HEAD = bytes.fromhex("302e020100300506032b657004220420")
UNLIMITED = dict.fromkeys(["subs", "data", "payload"], -1)


def base32(data):
    checksum = binascii.crc_hqx(data, 0).to_bytes(2, "little")
    return base64.b32encode(data + checksum).decode().rstrip("=")


def base64url(data):
    return base64.urlsafe_b64encode(data).decode().rstrip("=")


class Key:
    def __init__(self, folder, role):
        seed = os.urandom(32)
        self.file = folder / f"{seed[:4].hex()}.der"
        self.file.write_bytes(KEY_HEAD + seed)
        self.seed = base32(bytes([SEED | role >> 5, (role & 31) << 3]) + seed)
        public = ["pkey", "-inform", "DER", "-in", self.file, "-pubout", "-outform", "DER"]
        self.public = base32(bytes([role]) + subprocess.check_output(["openssl", *public])[-32:])

    def vouch_for(self, subject, kind, **details):
        claims = {"iss": self.public, "sub": subject.public}
        claims["nats"] = {"type": kind, "version": 2, **details}
        parts = [{"typ": "JWT", "alg": "ed25519-nkey"}, claims]
        text = ".".join(base64url(json.dumps(part).encode()) for part in parts)
        signed = self.file.with_suffix(".txt")
        signed.write_text(text)
        sign = ["pkeyutl", "-sign", "-rawin", "-keyform", "DER", "-inkey", self.file, "-in", signed]
        return f"{text}.{base64url(subprocess.check_output(['openssl', *sign]))}"


def write_credentials(path):
    """Gives the settings of a server that admits the user, and the user's secret."""
    roles = [OPERATOR, ACCOUNT, ACCOUNT, USER]
    operator, system, account, user = (Key(path.parent, role) for role in roles)
    limits = UNLIMITED | dict.fromkeys(["conn", "mem_storage", "disk_storage"], -1)
    accounts = {
        system.public: operator.vouch_for(system, "account"),
        account.public: operator.vouch_for(account, "account", limits=limits),
    }
    settings = {
        "operator": operator.vouch_for(operator, "operator"),
        "system_account": system.public,
        "resolver": "MEMORY",
        "resolver_preload": accounts,
    }
    blocks = {
        "NATS USER JWT": account.vouch_for(user, "user", **UNLIMITED),
        "USER NKEY SEED": user.seed,
    }
    with open(path, "w") as file:
        for name, text in blocks.items():
            print(f"-----BEGIN {name}-----\n{text}\n------END {name}------\n", file=file)
    return "\n".join(f"{name}: {json.dumps(value)}" for name, value in settings.items()), user.seed
