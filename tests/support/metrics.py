"""Read /metrics as Prometheus does."""

import httpx2
from prometheus_client.parser import text_string_to_metric_families

from tests.support.admins import bearer


class Scrape(list):
    def total(self, name, **labels):
        return sum(one.value for one in self.of(name) if labels.items() <= one.labels.items())

    def of(self, name):
        return [one for one in self if one.name == f"gateway_{name}"]


def scrape(url, token):
    """Scrape on a new connection, so that any worker may answer."""
    options = {"trust_env": False, "verify": False, "timeout": 30}  # loading CAs is slow
    response = httpx2.get(f"{url}/metrics", headers=bearer(token), **options)
    assert response.status_code == 200, response.text
    assert response.headers["content-type"].startswith("text/plain; version=0.0.4")
    families = text_string_to_metric_families(response.text)
    return Scrape(sample for family in families for sample in family.samples)
