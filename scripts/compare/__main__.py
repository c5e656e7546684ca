"""`sewa compare` on real fine-tunes, on a depth model, and the study behind the default rule."""

import argparse
from pathlib import Path

import default_rule
import depth
import page
import studies

OWN_PAGES = {"default-rule": default_rule, "depth": depth}


def main() -> None:
    """Run the parts that are asked for, and write the pages from all the records."""
    parts = [*studies.STUDIES, *OWN_PAGES]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=Path("results/local"))
    parser.add_argument("--work", type=Path, default=Path("results/local/fine-tunes"), help="8 GB")
    parser.add_argument("--data", type=Path, help="has ag_news, cifar10 and nyuv2")
    parser.add_argument("--only", nargs="*", choices=parts, default=parts, help="none: pages only")
    arguments = parser.parse_args()

    out = arguments.out / "compare"
    out.mkdir(parents=True, exist_ok=True)
    for part in arguments.only:
        if part in studies.STUDIES:
            studies.measure(part, arguments.work, arguments.data, out)
        else:
            OWN_PAGES[part].measure(arguments.data, out)
    page.write_page(out)
    for name, study in OWN_PAGES.items():
        if (out / f"{name}.json").exists():
            (out / f"{name}.md").write_text(study.page(out), "utf-8")


if __name__ == "__main__":
    main()
