"""A store that grows, and ways to check it at each step."""

from pathlib import Path

from shotmill.store.sweeps import writing

COUNTERS = ["shots", "errors", "unconverged", "iterations", "microseconds"]


def grow(path, points, observables=1):
    """Adds points and counters, and gives every counter of every point the value `points`."""
    counters = [*COUNTERS, *(f"observable_errors[{i}]" for i in range(observables))]
    with writing(path) as store:
        store.declare([{"id": str(i), "problem": f"p{i}", "p": i} for i in range(points)], counters)
        store.commit({str(i): dict.fromkeys(counters, points) for i in range(points)})
        store.runs.append({"points": points})
        store.save_runs()


def shots_of_whole(contents):
    """Checks that each point has its own labels, and counts from a single commit."""
    assert contents.labels["problem"] == [f"p{i}" for i in range(len(contents.rows))]
    for row in contents.counts:
        assert set(row.tolist()) <= {row[0], 0}
        assert (row[: len(COUNTERS)] == row[0]).all()
    return [row[0] for row in contents.counts.tolist()]


def at_every_step(monkeypatch, action, look):
    """Calls `look` before each rename and deletion, when the files are as a kill leaves them."""

    def stepping(change):
        def step(path, *arguments, **options):
            if path.exists() and not busy:
                busy.append(path)
                look()
                busy.clear()
            return change(path, *arguments, **options)

        return step

    busy = []
    with monkeypatch.context() as patch:
        patch.setattr(Path, "replace", stepping(Path.replace))
        patch.setattr(Path, "unlink", stepping(Path.unlink))
        action()


def files_of(folder):
    return {str(f.relative_to(folder)): f.read_bytes() for f in folder.rglob("*") if f.is_file()}
