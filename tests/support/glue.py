"""Runs moto's Glue on loopback: glue.py PORT

moto ignores `VersionId`, never pages, and has no functions. This adds all three as AWS's API reference describes
them: an UpdateTable with a stale version fails with ConcurrentModificationException. Requests run one at a time, as
moto's own state has no locks.
"""

import logging
import sys
import threading

from moto.core.exceptions import JsonRESTError
from moto.core.responses import ActionResult
from moto.glue.responses import GlueResponse
from moto.moto_server.werkzeug_app import create_backend_app
from werkzeug.serving import make_server

PAGE_SIZE = 3
update_table = GlueResponse.update_table


def update_table_if_unchanged(self):
    table = self.glue_backend.get_table(
        self._get_param("DatabaseName"), self._get_param("TableInput")["Name"]
    )
    if self._get_param("VersionId") not in (None, table.as_dict()["VersionId"]):
        raise JsonRESTError(
            "ConcurrentModificationException", "Update table failed due to concurrent modifications."
        )
    return update_table(self)


def paged(action, key):
    def page(self):
        after = self._get_param("NextToken") or ""
        entities = sorted(action(self).result[key], key=lambda entity: entity["Name"])
        rest = [entity for entity in entities if entity["Name"] > after]
        token = {"NextToken": rest[PAGE_SIZE - 1]["Name"]} if len(rest) > PAGE_SIZE else {}
        return ActionResult({key: rest[:PAGE_SIZE], **token})

    return page


def main(port):
    GlueResponse.update_table = update_table_if_unchanged
    GlueResponse.get_tables = paged(GlueResponse.get_tables, "TableList")
    GlueResponse.get_databases = paged(GlueResponse.get_databases, "DatabaseList")
    GlueResponse.get_user_defined_functions = lambda _: ActionResult({"UserDefinedFunctions": []})
    glue = create_backend_app("glue")
    lock = threading.Lock()

    def one_at_a_time(environment, respond):
        with lock:
            return glue(environment, respond)

    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    make_server("127.0.0.1", port, one_at_a_time, threaded=True).serve_forever()


if __name__ == "__main__":
    main(int(sys.argv[1]))
