"""A results folder's report: written as a job ends, or made good later."""

from contextlib import closing
from dataclasses import replace
from pathlib import Path

from rhoflow.case.loading import load
from rhoflow.case.problem import Problem
from rhoflow.errors import explaining_missing_packages
from rhoflow.storage.files import Writer
from rhoflow.storage.folder import Folder
from rhoflow.storage.layout import Manifest, read_manifest


def write_report_as(directory: Path, problem: Problem | None, manifest: Manifest) -> None:
    """With the status that the manifest gives, which may not be on disk yet."""
    with explaining_missing_packages():
        from rhoflow.report.page import write_report

    results = replace(load(directory), status=manifest.status, message=manifest.message)
    if results.pde and problem:
        results.pde.problem = problem
    write_report(results, directory)


def remake_report(directory: Path) -> None:
    """A run that lacked only its report is complete afterwards."""
    manifest = read_manifest(directory)
    assert manifest
    if not manifest.once_reported:
        return write_report_as(directory, None, manifest)
    with closing(Folder(directory, Writer())) as folder:
        manifest = (read_manifest(directory) or manifest).with_report()  # now under the lock
        write_report_as(directory, None, manifest)
        folder.write_manifest(manifest)
