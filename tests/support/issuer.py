"""An issuer of JWTs, whose discovery document and keys are served on loopback."""

import json
import secrets
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import jwt
from cryptography.hazmat.primitives.asymmetric import ec

AUDIENCE = "https://gateway.example.com"


class SigningKey:
    def __init__(self, private=None, algorithm="ES256"):
        self.private = private or ec.generate_private_key(ec.SECP256R1())
        self.algorithm = algorithm
        self.id = secrets.token_hex(4)
        public = jwt.get_algorithm_by_name(algorithm).to_jwk(self.private.public_key(), True)
        self.jwk = public | {"kid": self.id}

    def sign(self, claims, **header):
        """In `claims` and `header`, None leaves a member out."""
        header = {k: v for k, v in ({"kid": self.id} | header).items() if v is not None}
        payload = json.dumps({k: v for k, v in claims.items() if v is not None}).encode()
        return jwt.api_jws.encode(payload, self.private, self.algorithm, header)


class Issuer:
    """Serves until its `with` block ends. While `answering` is clear, requests hang."""

    def __init__(self, *keys):
        self.keys = list(keys) or [SigningKey()]
        self.metadata = {}  # members that replace the usual ones
        self.requests = []
        self.status = 200
        self.answering = threading.Event()
        self.answering.set()
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._server.issuer = self
        self.url = f"http://127.0.0.1:{self._server.server_port}"

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=[0.01], daemon=True).start()
        return self

    def __exit__(self, *_):
        self.answering.set()
        self._server.shutdown()
        self._server.server_close()

    @property
    def jwks(self):
        return {"keys": [key.jwk for key in self.keys]}

    def claims(self, **claims):
        usual = {"iss": self.url, "aud": AUDIENCE, "exp": int(time.time()) + 3600}
        return usual | {"sub": secrets.token_hex(4), "jti": secrets.token_hex(4)} | claims

    def token(self, **claims):
        return self.keys[-1].sign(self.claims(**claims))

    def table(self, name, rules=None, extra=""):
        """Return its settings. `rules` gives the roles for each `when`."""
        text = f'[issuers.{name}]\nissuer = "{self.url}"\naudience = "{AUDIENCE}"\n{extra}\n'
        for when, roles in (rules or {"true": []}).items():
            text += f"[[issuers.{name}.match]]\nwhen = '{when}'\nroles = {json.dumps(roles)}\n"
        return text


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        issuer = self.server.issuer
        issuer.requests.append(self.path)
        issuer.answering.wait()
        metadata = {"issuer": issuer.url, "jwks_uri": f"{issuer.url}/keys"} | issuer.metadata
        documents = {"/keys": issuer.jwks, "/.well-known/openid-configuration": metadata}
        self.send_response(issuer.status if self.path in documents else 404)
        self.end_headers()
        self.wfile.write(json.dumps(documents.get(self.path)).encode())

    def log_message(self, *_):
        pass
