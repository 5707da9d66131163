from tailrace.cli.setup import Arguments, begin, configure, resume


def test_urls_given_to_a_later_command_keep_the_routes_and_remove_nothing(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    file = tmp_path / "t.yaml"
    file.write_text("source: postgres://127.0.0.1/t_*\nsink: {url: 'delta:lake', route: [{to: 'a.{table}'}]}")
    run = begin(configure(Arguments(file=file)))
    later = resume(Arguments(["postgres://127.0.0.1/t_1", "delta:lake"]))
    assert later.config.sinks == run.config.sinks
    assert (run.fleet.orders.complete, later.fleet.orders.complete) == (True, False)
