"""``retseg train`` and ``retseg evaluate``: the commands that read labels."""

from collections.abc import Callable
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from napari_retseg.cli.batches import Fovs
from napari_retseg.cli.options import Expand, OptionValues
from napari_retseg.core.errors import RetsegError
from napari_retseg.features.settings import FeatureSettings
from napari_retseg.segmentation.settings import TrainingSettings

if TYPE_CHECKING:
    from napari_retseg.core.array_types import Array
    from napari_retseg.io.image_info import PlaneInfo
    from napari_retseg.learning.class_definitions import ClassDefinitions
    from napari_retseg.learning.pixel_classifier import PixelClassifier
    from napari_retseg.learning.trainer import Progress
    from napari_retseg.segmentation.svm import SvmModel


def train(
    images: Annotated[
        list[Path] | None, typer.Argument(help="Photographs, and folders of them.")
    ] = None,
    *,
    output: Annotated[Path, typer.Option("--output", "-o", help="The model file to write.")],
    study: Annotated[
        Path | None,
        typer.Option(help="A results folder, whose corrected and accepted masks are learnt from."),
    ] = None,
    masks: Annotated[
        list[Path] | None, typer.Option(help="A whole mask for every photograph, paired by name.")
    ] = None,
    strokes: Annotated[
        list[Path] | None,
        typer.Option(
            help="Strokes for some photographs, paired by name: 1 vessel, 2 background, and 3 to "
            "10 the painted classes."
        ),
    ] = None,
    classes: Annotated[
        list[str] | None,
        typer.Option(
            "--class",
            metavar="LABEL=NAME",
            help="Train a classifier of this painted class, such as 3=exudate. Repeat it for each.",
            show_default="the classes.json beside the labels",
        ),
    ] = None,
    not_vessel: Annotated[
        list[int] | None,
        typer.Option(metavar="LABEL", help="A painted class to remove from the vessel mask."),
    ] = None,
    fovs: Fovs = None,
    base: Annotated[
        str | None,
        typer.Option(
            help="The model to teach: 'network', or 'none' to learn from scratch.",
            show_default="network",
        ),
    ] = None,
    features: Annotated[OptionValues, Expand(FeatureSettings, "Features")],
    settings: Annotated[OptionValues, Expand(TrainingSettings, "Training")],
) -> None:
    """Train on your masks or strokes: a vessel model, or a classifier of painted classes."""
    from napari_retseg.api.study_training import train_from_study
    from napari_retseg.cli.terminal import announce_compilation, print_status, show_progress
    from napari_retseg.learning.class_trainer import format_held_out_dice

    if sum(map(bool, (masks, strokes, study))) != 1:
        raise RetsegError("Give either --masks or --strokes, or --study alone.")
    if study and (images or fovs or classes):
        raise RetsegError("A study knows its photographs and fields of view. Give --study alone.")
    if not study and not images:
        raise RetsegError("Name the photographs, or a folder of them.")
    _check_output(output, ".retseg")
    options: OptionValues = {"settings": TrainingSettings(**settings)}
    if base:
        options["base"] = None if base.lower() == "none" else base
    if features:
        options["features"] = FeatureSettings(**features)
    if classes and (base or features):
        raise RetsegError("--base and the feature options apply to vessel models, not to --class.")
    label_paths = [] if base or features else masks or strokes or []
    definitions = _collect_definitions(classes or [], not_vessel or [], label_paths)

    with announce_compilation(), show_progress("Training") as progress:
        files = None if study else _TrainingFiles.pair(images or [], masks, strokes, fovs)
        trained: SvmModel | PixelClassifier
        if files and definitions:
            trained = _train_classifier(files, definitions, options["settings"], progress)
            summary, option = format_held_out_dice(trained), "--classifier"
        else:
            trained = (
                _train_vessel_model(files, options, progress)
                if files
                else train_from_study(study or "", progress=progress, **options)
            )
            summary, option = trained.learnt, "--model"
    trained.save(output)
    print_status(f"{summary} Apply it with retseg segment {option}.")
    typer.echo(f"Saved {output}")


def _collect_definitions(
    classes: list[str], not_vessel: list[int], label_paths: list[Path]
) -> ClassDefinitions:
    """The classes that ``--class`` names, or else those saved beside the labels."""
    from napari_retseg.learning.class_definitions import (
        DEFINITIONS_FILE_NAME,
        ClassDefinition,
        read_definitions,
    )

    definitions: dict[int, ClassDefinition] = {}
    for text in classes:
        label, separator, name = text.partition("=")
        if not separator or not label.strip().isdecimal() or int(label) in definitions:
            raise RetsegError(
                f"--class must be a new label and a name, such as 3=exudate, got {text!r}."
            )
        definitions[int(label)] = ClassDefinition(name)
    directories = [] if classes else [p if p.is_dir() else p.parent for p in label_paths]
    for path in (directory / DEFINITIONS_FILE_NAME for directory in directories):
        definitions |= read_definitions(path) if path.is_file() else {}
    for index in not_vessel:
        if index not in definitions:
            raise RetsegError(f"--not-vessel {index} needs --class {index}=NAME.")
        definitions[index] = replace(definitions[index], not_vessel=True)
    return definitions


@dataclass(frozen=True)
class _TrainingFiles:
    """Images paired with their labels, which are read one at a time."""

    images: list[PlaneInfo]
    labels: list[PlaneInfo]
    fovs: list[PlaneInfo] | None
    are_masks: bool

    @classmethod
    def pair(
        cls,
        images: list[Path],
        masks: list[Path] | None,
        strokes: list[Path] | None,
        fovs: list[Path] | None,
    ) -> _TrainingFiles:
        from napari_retseg import read_info
        from napari_retseg.cli.terminal import print_status

        planes = read_info(images)
        if strokes:
            planes = _select_painted(planes, read_info(strokes))
        labels = _pair_planes(planes, strokes) if strokes else _pair_masks(planes, masks or [])
        paired = cls(planes, labels, _pair_planes(planes, fovs) if fovs else None, not strokes)
        print_status(
            f"Training on {len(planes)} {'photographs' if len(planes) > 1 else 'photograph'}."
        )
        return paired

    def map_images[T](
        self, process: Callable[[Array, Array | None, PlaneInfo], T], progress: Progress
    ) -> list[T]:
        """Call ``process(image, fov, label_file)`` for each image. An error names its image."""
        from napari_retseg import read_image, read_mask
        from napari_retseg.learning.trainer import map_with_progress

        def process_index(index: int) -> T:
            fov = _read_plane(read_mask, self.fovs[index]) if self.fovs else None
            return process(_read_plane(read_image, self.images[index]), fov, self.labels[index])

        return map_with_progress([plane.name for plane in self.images], process_index, progress)


def _train_vessel_model(
    files: _TrainingFiles, options: OptionValues, progress: Progress
) -> SvmModel:
    from napari_retseg import read_mask, read_strokes
    from napari_retseg.learning.trainer import ImageSample, Trainer
    from napari_retseg.segmentation.mask_validation import check_mask

    trainer = Trainer.from_base(**options)

    def sample_image(image: Array, fov: Array | None, label_file: PlaneInfo) -> ImageSample:
        features = trainer.get_features(image, fov)
        if files.are_masks:
            mask = _read_plane(read_mask, label_file)
            check_mask(mask, image, name=f"The mask {label_file.name}")
            return trainer.sample_mask(features, mask, len(files.images))
        strokes = _read_plane(read_strokes, label_file)
        if strokes.max() > 2 and not {"base", "features"} & options.keys():
            raise RetsegError(
                f"{label_file.name} holds the label {strokes.max()}. Name it with --class "
                f"{strokes.max()}=NAME, or give --base network to train a vessel model."
            )
        return trainer.sample_strokes(features, strokes)

    return trainer.fit(files.map_images(sample_image, progress))


def _train_classifier(
    files: _TrainingFiles,
    definitions: ClassDefinitions,
    settings: TrainingSettings,
    progress: Progress,
) -> PixelClassifier:
    from napari_retseg.io.mask_io import read_labels
    from napari_retseg.learning.class_samples import ClassSample
    from napari_retseg.learning.class_trainer import ClassTrainer
    from napari_retseg.learning.painted_classes import validate_class_names

    validate_class_names({label: definition.name for label, definition in definitions.items()})
    trainer = ClassTrainer(settings)

    def sample_image(image: Array, fov: Array | None, label_file: PlaneInfo) -> ClassSample:
        labels = _read_plane(read_labels, label_file)
        return trainer.sample(trainer.extract_features(image, fov), labels, files.are_masks)

    return trainer.train(files.map_images(sample_image, progress), definitions)


def evaluate(
    masks: Annotated[list[Path], typer.Argument(help="The masks to score, and folders of them.")],
    truth: Annotated[list[Path], typer.Option(help="The reference masks, paired by name.")],
    fovs: Fovs = None,
    scores: Annotated[
        list[Path] | None, typer.Option(help="Scores from retseg segment --scores, for the AUC.")
    ] = None,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", help="Also save the table as CSV.")
    ] = None,
) -> None:
    """Score masks against reference masks, inside the field of view that --fov gives."""
    import numpy as np

    import napari_retseg as rs
    from napari_retseg.cli.terminal import print_status, show_progress
    from napari_retseg.io.csv_writer import write_table

    if output:
        _check_output(output, ".csv")
    planes = rs.read_info(masks)
    inputs = {"fov": fovs, "score": scores}
    partners = {role: _pair_planes(planes, paths) for role, paths in inputs.items() if paths}
    partners["truth"] = _pair_references(planes, truth)
    results = []
    with show_progress("Scoring") as progress:
        for index, plane in enumerate(planes):
            arrays = {
                role: _read_plane(
                    rs.read_image if role == "score" else rs.read_mask, matches[index]
                )
                for role, matches in {"mask": planes, **partners}.items()
            }
            try:
                results.append(asdict(rs.evaluate(**arrays)))
            except RetsegError as error:
                raise RetsegError(f"{plane.name}: {error}") from error
            progress(index + 1, len(planes))
    columns = [name for name in results[0] if scores or name != "auc"]
    rows: list[OptionValues] = [
        {"file": p.name} | {c: r[c] for c in columns} for p, r in zip(planes, results, strict=True)
    ]
    # A score that is undefined for one mask is left out of the mean.
    defined = {name: [row[name] for row in rows if not np.isnan(row[name])] for name in columns}
    mean: OptionValues = {"file": "mean"} | {
        name: np.mean(defined[name] or np.nan) for name in columns
    }
    width = max(len(row["file"]) for row in [*rows, mean])
    typer.echo("  ".join(["file".ljust(width), *(name.rjust(6) for name in columns)]))
    for row in [*rows, mean]:
        cells = (f"{row[name]:.4f}".rjust(max(len(name), 6)) for name in columns)
        typer.echo("  ".join([row["file"].ljust(width), *cells]))
    if not fovs:
        print_status(
            "Without --fov the black border counts too, which inflates accuracy and specificity."
        )
    if output:
        write_table(output, rows)


def _check_output(path: Path, suffix: str) -> None:
    """Refuse before the work starts, so that a mistyped path cannot replace an image."""
    if path.is_dir() or (path.exists() and path.suffix.lower() != suffix):
        raise RetsegError(f"{path} exists and is not a {suffix} file. Choose another --output.")


def _pair_planes(planes: list[PlaneInfo], paths: list[Path]) -> list[PlaneInfo]:
    """Each plane's partner by name. One file named for one picture needs no matching name."""
    from napari_retseg import pair_by_name, read_info

    others = read_info(paths)
    if len(planes) == len(others) == 1 and paths[0].is_file():
        return others
    return [other for _, other in pair_by_name(planes, others)]


def _pair_masks(planes: list[PlaneInfo], paths: list[Path]) -> list[PlaneInfo]:
    """The masks of photographs. A study's mask goes with its own photograph alone."""
    from napari_retseg import read_info
    from napari_retseg.study.mask_owners import find_owning_study, pair_masks

    if not any(map(find_owning_study, paths)):
        return _pair_planes(planes, paths)
    return _require_matches(planes, pair_masks(planes, read_info(paths)))


def _pair_references(masks: list[PlaneInfo], paths: list[Path]) -> list[PlaneInfo]:
    """The references of masks. Between two studies, they pair by their photographs' content."""
    from napari_retseg import read_info
    from napari_retseg.study.mask_owners import find_mask_owners

    others = read_info(paths)
    mask_digests, reference_digests = (
        [owner[1].content for owner in find_mask_owners(s) if owner] for s in (masks, others)
    )
    if (len(mask_digests), len(reference_digests)) != (len(masks), len(others)):
        return _pair_planes(masks, paths)
    by_content = dict(zip(reference_digests, others, strict=True))
    return _require_matches(masks, [by_content.get(content) for content in mask_digests])


def _require_matches(planes: list[PlaneInfo], matches: list[PlaneInfo | None]) -> list[PlaneInfo]:
    if missing := [plane.name for plane, mask in zip(planes, matches, strict=True) if mask is None]:
        raise RetsegError(f"The study holds no mask of {', '.join(missing[:5])}.")
    return [mask for mask in matches if mask]


def _select_painted(planes: list[PlaneInfo], strokes: list[PlaneInfo]) -> list[PlaneInfo]:
    """The photographs that have strokes; all of them if none has, for pairing to explain."""
    from napari_retseg.io.name_match import match_by_name

    matches = match_by_name(planes, strokes)
    return [plane for plane, partner in zip(planes, matches, strict=True) if partner] or planes


def _read_plane(reader: Callable[..., Array], plane: PlaneInfo) -> Array:
    return reader(plane.file, plane.page)
