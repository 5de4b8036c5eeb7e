"""`python -m sffl_chip FILE IMAGE...` classifies image files in Lava, without torch."""

import argparse
import json
from contextlib import closing

from sffl_chip.circuit import Detector, load_circuit
from sffl_chip.circuit.calling import call_on_batch
from sffl_chip.errors import UserError
from sffl_chip.images import read_images
from sffl_chip.lava import Lava, LavaFailed, simulate
from sffl_chip.text import printable


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(
        "python -m sffl_chip", description="Classify image files in Lava, without torch."
    )
    parser.add_argument("file", metavar="FILE", help="a circuit, from `sffl-snn export`")
    parser.add_argument(
        "images", metavar="IMAGE", nargs="+", help="or a recording, or a converted model's input"
    )
    parser.add_argument("--seed", type=int, default=0, help="of the noise (default: 0)")
    parser.add_argument("--trials", type=int, help="for each image (default: the circuit's)")
    parser.add_argument("--stock", action="store_true", help="only Lava's own processes: slow")
    parser.add_argument(
        "--detect", action="store_true", help="find each word or movement in one long recording"
    )
    parser.add_argument("--json", action="store_true", help="print one JSON object")
    try:
        options = parser.parse_args(argv)
        if options.detect:
            _detect(options)
        else:
            _classify(options)
    except UserError as error:
        parser.exit(2, f"Error: {error}\n")
    except LavaFailed as error:
        parser.exit(1, f"{error}\n")
    except KeyboardInterrupt:
        parser.exit(130, "Interrupted.\n")


def _detect(options: argparse.Namespace) -> None:
    if len(options.images) > 1:
        raise UserError("--detect takes one recording.")
    circuit = load_circuit(options.file).with_trials(options.trials)
    with closing(Lava(options.stock)) as lava:
        detector = Detector(circuit, lava, seed=options.seed)
        found = detector.feed(options.images[0]) + detector.finish()
    if options.json:
        print(json.dumps({"detections": [detection._asdict() for detection in found]}))
    else:
        for detection in found:
            print(*map(printable, detection.row()), sep="\t")


def _classify(options: argparse.Namespace) -> None:
    circuit = load_circuit(options.file)
    values = circuit.encoder.values_of(options.images)  # a converted model's own input, if it is
    if values is not None:
        with closing(Lava(options.stock)) as lava:
            outputs = call_on_batch(circuit, values, lava, options.seed)
        print(json.dumps({"outputs": outputs}, default=lambda array: array.tolist()))
        return
    images = read_images(options.images, circuit.encoder.format)
    result = simulate(
        circuit, images, seed=options.seed, trials=options.trials, stock=options.stock
    )
    predictions = [prediction.label for prediction in result.predictions]
    if options.json:
        report = {
            "predictions": predictions,
            "confidences": result.confidences.tolist(),
            "scores": result.scores.tolist(),
            "images": len(images),
            "seconds": result.seconds,
            "images_per_second": len(images) / result.seconds,
        }
        print(json.dumps(report))
    else:
        for path, prediction in zip(options.images, predictions, strict=True):
            print(printable(path), printable(prediction), sep="\t")


if __name__ == "__main__":
    main()
