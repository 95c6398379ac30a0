"""Score a model on labelled cameras, as if each were new."""

import argparse
import json

from jaxcount.cli import options


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_cameras_argument(parser)
    options.add_model_option(parser)
    parser.add_argument("--shots", type=int, default=5, metavar="K", help="labelled frames per camera (default 5)")
    parser.add_argument(
        "--method",
        action="append",
        default=[],
        metavar="NAME",
        help="also score gain, residual, published, last_layer, finetune or smoothed",
    )
    parser.add_argument(
        "--match-distance",
        type=options.parse_positive_number,
        metavar="PIXELS",
        help="the maximum distance between a predicted and a labelled head that match (default 16)",
    )
    parser.add_argument("--json", action="store_true", help="print one JSON object")
    options.add_overrides_option(parser, "evaluation.draws=1 or network.references=8")
    options.add_distributed_options(parser)


def run(arguments: argparse.Namespace) -> int:
    from jaxcount.data.sources import filter_labelled_cameras, find_cameras
    from jaxcount.evaluation.few_shot import evaluate_cameras
    from jaxcount.evaluation.localization import DEFAULT_MATCH_DISTANCE
    from jaxcount.evaluation.methods import RETRAINING_METHODS, check_methods
    from jaxcount.evaluation.tables import format_scores
    from jaxcount.inference.predictor import DensityPredictor
    from jaxcount.models.serialization import load_model

    check_methods(arguments.method)
    overrides = [f"evaluation.shots={arguments.shots}", f"evaluation.methods={json.dumps(arguments.method)}"]
    model, config = load_model(arguments.model).build_config([*overrides, *arguments.set])
    cameras = filter_labelled_cameras(find_cameras(arguments.cameras, "test"))
    retrainers = {}
    if any(method in RETRAINING_METHODS for method in config.evaluation.methods):
        from jaxcount.training.finetuning import build_retrainers

        retrainers = build_retrainers(model, config)
    match_distance = arguments.match_distance or DEFAULT_MATCH_DISTANCE
    with options.join_processes(arguments) as is_primary_process:
        predictor = DensityPredictor(model)
        evaluation = evaluate_cameras(predictor, cameras, config, retrainers, arguments.scale, match_distance)
    if is_primary_process:
        summary = evaluation.summarize_scores()
        print(json.dumps(summary) if arguments.json else format_scores(summary))
    return 0
