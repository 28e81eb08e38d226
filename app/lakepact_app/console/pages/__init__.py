"""The console's pages and forms, with a module for each subject. Importing one registers what it has."""

from lakepact_app.console.pages import (  # noqa: F401
    admin,
    alerts,
    contract_builder,
    contract_editor,
    contract_versions,
    contracts,
    dependencies,
    events,
    failing_rows,
    gateway,
    grants,
    home,
    recovery,
    runs,
    sessions,
    tables,
)
