"""Plays seeded random commands to a server, and records the replies in a comparable form."""
