from contextlib import closing

from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from tensorboard.util.tensor_util import make_ndarray

from jaxcount.training.metrics_writer import MetricsWriter, read_metrics


def write_losses(directory, start_step, losses):
    with closing(MetricsWriter(directory / "metrics.jsonl", directory / "tensorboard", start_step)) as writer:
        for step, loss in enumerate(losses, start_step + 1):
            writer.write_metrics(step=step, stage="train", loss=loss, data_wait=loss / 8)


def read_scalars(directory, tag):
    events = EventAccumulator(str(directory / "tensorboard"), {"tensors": 0}).Reload().Tensors(tag)
    return [(event.step, make_ndarray(event.tensor_proto).item()) for event in events]


def test_resuming_replaces_later_entries_in_both_outputs(tmp_path):
    write_losses(tmp_path, 0, [8, 7, 6])
    write_losses(tmp_path, 1, [4])
    assert [entry["loss"] for entry in read_metrics(tmp_path / "metrics.jsonl")] == [8, 4]
    assert read_scalars(tmp_path, "loss/train") == [(1, 8), (2, 4)]
    assert read_scalars(tmp_path, "data_wait") == [(1, 1), (2, 0.5)]


def test_a_truncated_last_line_is_ignored(tmp_path):
    (tmp_path / "metrics.jsonl").write_text('{"step": 1}\n{"ste')
    assert read_metrics(tmp_path / "metrics.jsonl") == [{"step": 1}]
