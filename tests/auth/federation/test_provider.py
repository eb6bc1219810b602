"""Verifying JWTs against keys that a real server publishes."""

import asyncio
import base64
import json
import time
from contextlib import asynccontextmanager

import jwt
import pytest
from cryptography.hazmat.primitives.asymmetric import ec, ed25519, rsa

from gateway.auth.federation.provider import Provider
from gateway.config.federation import IssuerSection
from gateway.protocol.errors import Reason, Refusal
from tests.support.issuer import AUDIENCE, Issuer, SigningKey

RSA = rsa.generate_private_key(65537, 2048)


@pytest.fixture
def issuer():
    with Issuer() as serving:
        yield serving


@asynccontextmanager
async def provider_of(issuer, /, folder=None, on_withdrawn=lambda: None, **keys):
    table = {"issuer": issuer.url, "audience": AUDIENCE, "match": [{"when": "true"}]} | keys
    provider = Provider("[issuers.ci]", IssuerSection(**table), folder, on_withdrawn)
    try:
        yield provider
    finally:
        await provider.close()


async def refusal_of(provider, token):
    with pytest.raises(Refusal) as refused:
        await provider.verify(token)
    assert token not in f"{refused.value.message} {refused.value.detail}"
    return refused.value


def encoded(value):
    return base64.urlsafe_b64encode(json.dumps(value).encode()).decode().rstrip("=")


async def test_each_kind_of_key_verifies_with_or_without_a_key_id(issuer):
    issuer.keys += [
        SigningKey(RSA, "RS256"),
        SigningKey(RSA, "PS384"),
        SigningKey(ec.generate_private_key(ec.SECP521R1()), "ES512"),
        SigningKey(ed25519.Ed25519PrivateKey.generate(), "EdDSA"),
        SigningKey(),
    ]
    async with provider_of(issuer) as provider:
        for key in issuer.keys:
            claims = issuer.claims(aud=["another", AUDIENCE], iat=int(time.time()) + 30)
            assert await provider.verify(key.sign(claims)) == claims
            assert await provider.verify(key.sign(claims, kid=None)) == claims
    assert issuer.requests == ["/.well-known/openid-configuration", "/keys"]


async def test_a_wrong_or_missing_claim_is_named(issuer):
    now = int(time.time())
    cases = [
        ({"iss": None}, "no iss claim"),
        ({"aud": None}, "no aud claim"),
        ({"exp": None}, "no exp claim"),
        ({"iss": issuer.url + "/"}, "another issuer"),
        ({"iss": issuer.url[:-1]}, "another issuer"),
        ({"aud": AUDIENCE + "/other"}, f"Ask for one for {AUDIENCE}"),
        ({"aud": [[AUDIENCE]]}, "another audience"),
        ({"exp": now - 1}, "has expired"),
        ({"exp": str(now + 60)}, "exp claim is not a number"),
        ({"exp": float("nan")}, "malformed"),
        ({"exp": float("inf")}, "malformed"),
        ({"nbf": now + 600}, "not valid yet"),
        ({"nbf": [1]}, "malformed"),
        ({"iat": float("inf")}, "malformed"),
        ({"name": "\ud800"}, "malformed"),
        ({"deep": json.loads("[" * 40 + "]" * 40)}, "malformed"),
        ({"long": "x" * 40_000}, "characters long"),
    ]
    async with provider_of(issuer) as provider:
        for claims, problem in cases:
            refusal = await refusal_of(provider, issuer.token(**claims))
            assert (refusal.reason, problem in refusal.message) == (Reason.UNAUTHENTICATED, True), (
                claims,
                refusal,
            )


async def test_only_a_signature_by_a_published_asymmetric_key_counts(issuer):
    key, claims, secret = issuer.keys[0], issuer.claims(), "s" * 32
    weak, encrypting, pinned = (
        SigningKey(rsa.generate_private_key(65537, 1024), "RS256"),
        *(SigningKey(RSA, "RS256") for _ in range(2)),
    )
    encrypting.jwk["use"], pinned.jwk["alg"] = "enc", "PS256"
    shared, broken, stranger = SigningKey(), SigningKey(), SigningKey()
    shared.jwk = {"kty": "oct", "kid": "shared", "k": base64.b64encode(secret.encode()).decode()}
    broken.jwk["x"] = 5
    issuer.keys += [weak, encrypting, pinned, shared, broken]
    header, _, signature = key.sign(claims).split(".")
    with pytest.warns(jwt.InsecureKeyLengthWarning):
        weakly_signed = weak.sign(claims)
    forged = [
        f"{encoded({'alg': 'none', 'kid': key.id})}.{encoded(claims)}.",
        f"{encoded({'alg': ['ES256']})}.{encoded(claims)}.{signature}",
        f"{encoded({'alg': 'ES256', 'kid': {}})}.{encoded(claims)}.{signature}",
        f"{header}.{encoded(claims | {'sub': 'another'})}.{signature}",
        f"{header}.{encoded([claims])}.{signature}",
        f"{header}.{encoded(claims)}.",
        jwt.encode(claims, secret, "HS256", {"kid": "shared"}),
        stranger.sign(claims, kid=key.id),
        stranger.sign(claims, kid=None, jwk=stranger.jwk, jku=f"{issuer.url}/other"),
        key.sign(claims, crit=["unknown"], unknown=1),
        weakly_signed,
        encrypting.sign(claims),
        pinned.sign(claims),
        "é.é.é",
    ]
    async with provider_of(issuer) as provider:
        for token in forged:
            assert (await refusal_of(provider, token)).reason is Reason.UNAUTHENTICATED
        assert await provider.verify(key.sign(claims)) == claims
    assert "/other" not in issuer.requests


@pytest.mark.parametrize("header", [{}, {"kid": None}])
async def test_keys_follow_rotation(issuer, header):
    withdrawn = asyncio.Event()
    async with provider_of(issuer, on_withdrawn=withdrawn.set) as provider:
        old = issuer.keys[0].sign(issuer.claims(), **header)
        await provider.verify(old)
        issuer.keys = [SigningKey()]
        await provider.verify(issuer.keys[0].sign(issuer.claims(), **header))
        assert withdrawn.is_set()
        assert (await refusal_of(provider, old)).reason is Reason.UNAUTHENTICATED


async def test_unknown_key_ids_cause_few_reads_and_delay_no_known_key(issuer):
    async with provider_of(issuer, jwks_url=f"{issuer.url}/keys") as provider:
        await provider.verify(issuer.token())
        issuer.answering.clear()
        flood = [issuer.keys[0].sign(issuer.claims(), kid=f"unknown-{n}") for n in range(200)]
        waiting = asyncio.gather(*(refusal_of(provider, token) for token in flood[:100]))
        await asyncio.sleep(0)
        assert await provider.verify(issuer.token())
        assert not waiting.done()
        issuer.answering.set()
        refusals = await waiting + [await refusal_of(provider, token) for token in flood[100:]]
    assert {refusal.reason for refusal in refusals} == {Reason.UNAUTHENTICATED}
    assert len(issuer.requests) <= 5


async def test_known_keys_outlast_an_outage(issuer):
    async with provider_of(issuer) as provider:
        issuer.status = 500
        refusal = await refusal_of(provider, issuer.token())
        assert (refusal.reason, refusal.retry_after) == (Reason.UNAVAILABLE, 5)
        assert "answered with status 500" in refusal.detail
        issuer.status = 200
        await provider.verify(issuer.token())
        issuer.status = 500
        await refusal_of(provider, SigningKey().sign(issuer.claims()))
        assert await provider.verify(issuer.token())


@pytest.mark.parametrize(
    ("metadata", "problem"),
    [
        ({"issuer": "https://other.example.com"}, "names the issuer 'https://other.example.com'"),
        ({"jwks_uri": None}, "no https:// URL as jwks_uri"),
        ({"jwks_uri": "keys"}, "no https:// URL as jwks_uri"),
    ],
)
async def test_faulty_metadata_is_explained(issuer, metadata, problem):
    issuer.metadata = metadata
    async with provider_of(issuer) as provider:
        assert problem in (await refusal_of(provider, issuer.token())).detail


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
async def test_keys_come_from_a_file_without_discovery(issuer, tmp_path, encoding):
    (tmp_path / "keys.json").write_text(json.dumps(issuer.jwks), encoding)
    async with provider_of(issuer, tmp_path, jwks_file="keys.json") as provider:
        assert await provider.verify(issuer.token())
    assert issuer.requests == []


async def test_googles_issuer_may_lack_its_scheme(issuer):
    section = {"issuer": "https://accounts.google.com", "jwks_url": f"{issuer.url}/keys"}
    async with provider_of(issuer, **section) as provider:
        assert await provider.verify(issuer.token(iss="accounts.google.com"))
