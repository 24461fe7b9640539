from crawler.store.catalog import new_name


def test_jobs_that_start_together_get_different_names():
    assert len({new_name("books") for _ in range(1000)}) == 1000
