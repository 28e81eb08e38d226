"""Groups the commands in `lakepact --help` by task."""

from typing import Any

from typer.core import TyperGroup

SECTIONS = {
    "Get started": ("serve", "demo", "import"),
    "Work with contracts": ("contract", "refusal", "impact", "notify-me"),
    "Keep contracts as code": ("lint", "plan", "apply", "operator"),
    "Manage tables": ("table", "search", "asset", "maintenance", "tag", "protect", "unprotect", "residency"),
    "React to changes": ("events", "subscription", "deliveries", "trigger", "run"),
    "Control access": (
        "login",
        "logout",
        "whoami",
        "token",
        "access",
        "policy",
        "share",
        "client",
        "audit",
        "bootstrap",
    ),
    "Run the catalog": (
        "warehouse",
        "gateway",
        "project",
        "status",
        "doctor",
        "worker",
        "migrate",
        "backup",
        "replace-key",
        "export",
        "refresh-system",
    ),
}


class SectionedGroup(TyperGroup):
    """Typer's own help panels need Rich, which is slow to import and draws boxes."""

    def format_commands(self, ctx: Any, formatter: Any) -> None:
        name_width = max(map(len, self.commands))
        summary_width = formatter.width - name_width - 4  # the indent and the gap between the columns
        for title, names in SECTIONS.items():
            with formatter.section(title):
                formatter.write_dl(
                    [
                        (name.ljust(name_width), self.commands[name].get_short_help_str(summary_width))
                        for name in names
                    ]
                )
