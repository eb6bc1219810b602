"""The gateway as a client of the `[sign_in]` provider: OpenID Connect's code flow, with PKCE."""

import base64
import hashlib
import re
import secrets
import time
from collections.abc import Mapping
from urllib.parse import quote, urlencode, urlsplit

from msgspec import Struct, field
from msgspec.structs import replace

from gateway.auth.federation.documents import ProviderError, fetch_document
from gateway.auth.federation.provider import CLAIM_SOURCES, Provider
from gateway.config.federation import SignInSection
from gateway.jsontext import JsonObject
from gateway.protocol.errors import Refusal

_DEFAULT_SCOPES = ("openid", "email", "profile")
_OFFLINE = "offline_access"
_GOOGLE_HOST = "accounts.google.com"
_ENTRA_HOST = re.compile(r"login\.(partner\.)?microsoftonline\.\w+|sts\.windows\.net")
# They describe one token and not the person, so rules and the database have no use for them.
_TOKEN_CLAIMS = frozenset({"nonce", "at_hash", "c_hash", "s_hash", "jti", "aio", "rh", "uti"})
_SIGNED_ONLY = frozenset({"iss", "aud", "azp", "exp", "iat", "acr", "amr", "auth_time"})


class Attempt(Struct, frozen=True):
    """The random values of one sign-in, which the browser keeps until the provider's answer."""

    redirect_uri: str
    state: str = field(default_factory=lambda: secrets.token_hex(16))
    nonce: str = field(default_factory=lambda: secrets.token_hex(16))
    verifier: str = field(default_factory=lambda: secrets.token_hex(32))


class ProviderTokens(Struct, frozen=True):
    """What the provider has issued for one sign-in. It may be stored only encrypted."""

    access_token: str
    access_expires_at: float  # Unix time, or 0 if the provider did not say
    refresh_token: str | None
    id_token: str | None  # until it has been verified
    id_claims: JsonObject = {}  # those that only the latest ID token gave
    id_verified_at: float = 0

    def __repr__(self) -> str:
        return "ProviderTokens(...)"


class RelyingParty:
    """Signs people in at one provider. Every method raises ProviderError, for the operator."""

    def __init__(self, provider: Provider) -> None:
        assert isinstance(provider.section, SignInSection)
        self._provider = provider
        self._section = provider.section

    async def authorization_url(self, attempt: Attempt, *, offline: bool) -> str:
        """Return where to send the browser. `offline` asks for a refresh token."""
        endpoint = await self._provider.endpoint("authorization_endpoint")
        supported = (await self._provider.metadata()).get("scopes_supported")
        challenge = base64.urlsafe_b64encode(hashlib.sha256(attempt.verifier.encode()).digest())
        query = {
            "response_type": "code",
            "client_id": self._section.client_id,
            "redirect_uri": attempt.redirect_uri,
            "state": attempt.state,
            "nonce": attempt.nonce,
            "code_challenge": challenge.decode().rstrip("="),
            "code_challenge_method": "S256",
            **scope_parameters(self._section, supported, offline=offline),
        }
        return f"{endpoint}{'&' if '?' in endpoint else '?'}{urlencode(query, quote_via=quote)}"

    async def finish(
        self, attempt: Attempt, answer: Mapping[str, str]
    ) -> tuple[JsonObject, ProviderTokens]:
        """Redeem the code in the callback's parameters, and return the verified claims."""
        metadata = await self._provider.metadata()
        is_promised = metadata.get("authorization_response_iss_parameter_supported") is True
        if ("iss" in answer or is_promised) and answer.get("iss") not in self._provider.issuers:
            raise ProviderError("the iss parameter of its answer is missing, or names another")
        if "code" not in answer:
            raise ProviderError("its answer has no code")
        issued = await self._request_tokens(
            grant_type="authorization_code",
            code=answer["code"],
            redirect_uri=attempt.redirect_uri,
            code_verifier=attempt.verifier,
        )
        if issued.id_token is None:
            raise ProviderError("its token_endpoint gave no ID token")
        return await self.read_claims(issued, nonce=attempt.nonce)

    async def refresh(self, earlier: ProviderTokens) -> ProviderTokens:
        """Spend the refresh token. Store the result before `read_claims`, which may fail."""
        assert earlier.refresh_token is not None
        token = earlier.refresh_token
        issued = await self._request_tokens(grant_type="refresh_token", refresh_token=token)
        return replace(
            issued,
            refresh_token=issued.refresh_token or token,
            id_claims=earlier.id_claims,
            id_verified_at=earlier.id_verified_at,
        )

    async def read_claims(
        self, issued: ProviderTokens, *, nonce: str | None = None
    ) -> tuple[JsonObject, ProviderTokens]:
        """Return the ID token's claims with userinfo merged in, and the tokens to keep."""
        signed, verified_at = issued.id_claims, issued.id_verified_at
        if issued.id_token is not None:
            signed, verified_at = await self._verify(issued.id_token, nonce), time.time()
            if issued.id_claims and signed["sub"] != issued.id_claims["sub"]:
                raise ProviderError("its new ID token is about another subject")
        fixed = _SIGNED_ONLY | ({"sub", self._section.subject_claim} & signed.keys())
        userinfo = await self._userinfo(issued.access_token, signed["sub"])
        merged = {name: value for name, value in userinfo.items() if name not in fixed}
        # So a claim that userinfo later leaves out does not come back from an old ID token.
        rest = {name: value for name, value in signed.items() if name not in merged}
        kept = replace(issued, id_token=None, id_claims=rest, id_verified_at=verified_at)
        return rest | merged, kept

    async def _verify(self, id_token: str, nonce: str | None) -> JsonObject:
        try:
            claims = await self._provider.verify(id_token)
        except Refusal as refusal:
            cause = (refusal.detail or refusal.message).removeprefix(f"{self._provider.label}: ")
            raise ProviderError(f"its ID token was refused. {cause.rstrip('.')}") from None
        if nonce is not None and claims.get("nonce") != nonce:
            raise ProviderError("its ID token has the nonce of another sign-in, or none")
        client_id = self._section.client_id
        sole_audience = client_id if claims["aud"] in (client_id, [client_id]) else None
        if claims.get("azp", sole_audience) != client_id:
            raise ProviderError("its ID token was issued to another client")
        if not claims.get("sub"):
            raise ProviderError("its ID token has no sub claim")
        return {name: value for name, value in claims.items() if name not in _TOKEN_CLAIMS}

    async def _userinfo(self, access_token: str, subject: object) -> JsonObject:
        if "userinfo_endpoint" not in await self._provider.metadata():
            return {}
        url = await self._provider.endpoint("userinfo_endpoint")
        bearer = f"Bearer {access_token}"
        userinfo = await fetch_document(url, "its userinfo_endpoint", authorization=bearer)
        if userinfo.get("sub") != subject:
            raise ProviderError("its userinfo is about another subject than its ID token")
        userinfo.pop(CLAIM_SOURCES, None)
        return userinfo

    async def _request_tokens(self, **form: str) -> ProviderTokens:
        url = await self._provider.endpoint("token_endpoint")
        methods = (await self._provider.metadata()).get("token_endpoint_auth_methods_supported")
        client_id, secret = self._section.client_id, self._section.client_secret
        basic = None
        if secret is None:
            form["client_id"] = client_id
        elif isinstance(methods, list) and "client_secret_basic" not in methods:
            form |= {"client_id": client_id, "client_secret": secret}
        else:
            pair = f"{quote(client_id, safe='')}:{quote(secret, safe='')}"
            basic = f"Basic {base64.b64encode(pair.encode()).decode()}"
        answer = await fetch_document(url, "its token_endpoint", authorization=basic, form=form)
        access, refresh, id_token = (
            value if isinstance(value, str) and re.fullmatch("[ -~]+", value) else None
            for value in map(answer.get, ("access_token", "refresh_token", "id_token"))
        )
        if access is None:
            raise ProviderError("its token_endpoint gave no access token")
        lifetime = answer.get("expires_in")
        expires_at = time.time() + lifetime if isinstance(lifetime, int) else 0
        return ProviderTokens(access, expires_at, refresh, id_token)


def scope_parameters(section: SignInSection, supported: object, *, offline: bool) -> dict[str, str]:
    """Return `scope`, and whatever else this provider needs to issue a refresh token."""
    host = urlsplit(section.issuer).hostname or ""
    asked = _DEFAULT_SCOPES if section.scopes is None else ("openid", *section.scopes)
    scope = " ".join(name for name in dict.fromkeys(asked) if name != _OFFLINE)
    if offline and host == _GOOGLE_HOST:  # it refuses offline_access
        return {"scope": scope, "access_type": "offline", "prompt": "consent"}
    is_offered = isinstance(supported, list) and _OFFLINE in supported
    if not offline or not (is_offered if section.scopes is None else _OFFLINE in section.scopes):
        return {"scope": scope}
    # OpenID Connect requires the prompt. Entra ID does not, and with it asks for an administrator
    # wherever people may not give consent themselves.
    prompt = {} if _ENTRA_HOST.fullmatch(host) else {"prompt": "consent"}
    return {"scope": f"{scope} {_OFFLINE}", **prompt}
