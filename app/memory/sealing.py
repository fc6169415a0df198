"""Authenticated encryption, for what goes with a client or into a store.

Format 1 is the byte 1, a 12-byte nonce, and AES-256-GCM's ciphertext and tag.
"""

import hashlib
import os
from functools import cached_property
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from cryptography.hazmat.primitives.ciphers.aead import AESGCM

_VERSION = b"\x01"
_NONCE_SIZE = 12
_ROUNDS = 100_000  # any client can try guesses at the secret against a sealed thought, so each must cost


class Sealer:
    def __init__(self, secret: str) -> None:
        keys = hashlib.pbkdf2_hmac("sha512", os.fsencode(secret), b"thinkproxy" + _VERSION, _ROUNDS)
        self._cipher_key, self._digest_key = keys[:32], keys[32:]

    def digest(self, data: bytes) -> bytes:
        """A name for `data` that tells nothing without the secret."""
        return hashlib.blake2b(data, key=self._digest_key, digest_size=20).digest()

    def seal(self, data: bytes, context: bytes) -> bytes:
        """The result opens only with the same secret and `context`."""
        nonce = os.urandom(_NONCE_SIZE)
        return _VERSION + nonce + self._cipher.encrypt(nonce, data, context)

    def open(self, sealed: bytes, context: bytes) -> bytes | None:
        from cryptography.exceptions import InvalidTag

        nonce, ciphertext = sealed[1 : 1 + _NONCE_SIZE], sealed[1 + _NONCE_SIZE :]
        if not (sealed.startswith(_VERSION) and ciphertext):
            return None
        try:
            return self._cipher.decrypt(nonce, ciphertext, context)
        except InvalidTag:
            return None

    @cached_property
    def _cipher(self) -> "AESGCM":
        from cryptography.hazmat.primitives.ciphers.aead import AESGCM  # megabytes that many set-ups never need

        return AESGCM(self._cipher_key)
