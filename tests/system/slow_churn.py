"""Metrics while 50,000 endpoints come and go. `./dev test slow` runs this."""

from concurrent.futures import ThreadPoolExecutor, wait

from support.churn import BYTES_OF_EACH, churn

ENDPOINTS = 50_000
MOST_LISTED = 4096


def test_series_stay_capped_and_totals_exact(gateway, connect):
    client = connect(gateway)
    series_at_rest = len(gateway.metrics().samples)
    totals, listed = [], []

    def scrape():
        metrics = gateway.metrics()
        totals.append(metrics.total("weft_domain_bytes_total"))
        listed.append(
            len({s.labels["endpoint"] for s in metrics.samples if "endpoint" in s.labels})
        )
        return metrics

    with ThreadPoolExecutor() as pool:
        churning = pool.submit(churn, client, ENDPOINTS, MOST_LISTED + 100)
        while wait([churning], timeout=3).not_done:
            scrape()
    still_open = churning.result()
    assert scrape().value("weft_unlisted_endpoints") == 100
    for endpoint in still_open:
        client.close_endpoint(endpoint).ok()

    last = scrape()
    assert totals == sorted(totals)
    assert totals[-1] == ENDPOINTS * BYTES_OF_EACH
    assert last.total("weft_domain_operations_total") == ENDPOINTS
    assert (max(listed), listed[-1]) == (MOST_LISTED, 0)
    assert len(last.samples) == series_at_rest + 2  # Those two totals.
    assert last.value("weft_domain_channel_bytes") == 0
