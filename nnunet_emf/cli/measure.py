"""nnunet-emf measure."""

import sys
from argparse import Namespace
from pathlib import Path

from nnunet_emf.cli.arguments import Commands, add_command
from nnunet_emf.errors import UserError, listing


def add_commands(commands: Commands) -> None:
    measure = add_command(commands, "measure", "tabulate the volumes and other figures of masks", _measure)
    measure.add_argument("masks", type=Path, metavar="MASKS", help="a mask, or a folder of them")
    measure.add_argument("-o", "--output", type=Path, metavar="FILE", help="a CSV file (default: print the table)")
    measure.add_argument("--images", type=Path, metavar="DIR", help="the masks' images, for mean intensities")
    measure.add_argument("--labels", type=Path, metavar="JSON", help="a dataset.json that names the classes")
    measure.add_argument("--overwrite", action="store_true", help="replace FILE if it exists")


def _measure(options: Namespace) -> None:
    from nnunet_emf.measures.command import measure_masks
    from nnunet_emf.measures.table import measurements_csv
    from nnunet_emf.system.files import atomic_write, check_free

    if options.output:
        check_free(options.output, options.overwrite)
    cases, failures = measure_masks(options.masks, options.labels, options.images)
    if cases and options.output:
        options.output.parent.mkdir(parents=True, exist_ok=True)
        with atomic_write(options.output) as unfinished:
            unfinished.write_bytes(measurements_csv(cases))
        print(f"Wrote the measurements of {len(cases)} mask{'s' * (len(cases) != 1)} to {options.output}")
    elif cases:
        sys.stdout.buffer.write(measurements_csv(cases))
    if failures:
        raise UserError(listing(f"{len(failures)} failed:", failures))
