"""Parses a YAML file into a contract."""

from lakepact_common.names import Identifier
from lakepact_common.yaml_nodes import DocumentError, Node, decode, load
from lakepact_contracts.parser import dcs, odcs
from lakepact_contracts.parser.diagnostics import Diagnostics, ParseResult, Problem

__all__ = ["ParseResult", "Problem", "parse_contract", "parse_documents"]


def parse_contract(content: str | bytes, namespace: Identifier = ()) -> ParseResult:
    """Parses ODCS v3 or the Data Contract Specification. The result has a contract only if there is no error.

    `namespace` is the default for table names that have none.
    """
    try:
        documents = load(decode(content) if isinstance(content, bytes) else content)
    except DocumentError as error:
        return ParseResult(None, (Problem("error", error.line, error.message, error.suggestion),))
    return parse_documents(documents, namespace)


def parse_documents(documents: list[Node], namespace: Identifier) -> ParseResult:
    """Like `parse_contract`, for a file that has been loaded already."""
    diagnostics = Diagnostics()
    contract = None
    with diagnostics.collecting():
        if not documents:
            raise DocumentError(
                1, "the file is empty", "Draft a contract with: lakepact contract init NS.TABLE"
            )
        if documents[1:]:
            raise DocumentError(
                documents[1].line, "the file holds more than one document", "Give each its own file."
            )
        root = documents[0]
        if root["dataContractSpecification"]:
            root = dcs.to_odcs(root, diagnostics)
        else:
            odcs.check_against_standard(root, diagnostics)
        contract = odcs.contract(root, namespace, diagnostics)
    problems = tuple(sorted(dict.fromkeys(diagnostics.problems), key=lambda problem: problem.line))
    return ParseResult(
        None if any(problem.severity == "error" for problem in problems) else contract, problems
    )
