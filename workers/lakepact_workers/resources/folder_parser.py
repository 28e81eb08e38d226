"""Parses the files of a folder into the objects that they declare, and collects the problems of all of them."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, Generic, Literal, TypeVar

from lakepact_common.names import Identifier, fold_case, parse_name, quote
from lakepact_common.yaml_nodes import MAX_CHARACTERS, DocumentError, Node, Size, load
from lakepact_contracts import lifecycle
from lakepact_contracts.lifecycle import ContractState, TransitionError
from lakepact_contracts.model import Contract
from lakepact_contracts.parser import parse_documents
from lakepact_contracts.parser.diagnostics import choice
from lakepact_workers.resources import spec_documents
from lakepact_workers.resources.specs import KINDS, SignatureSpec, Spec, Subscription, Trigger

MAX_OBJECTS = 5000
MAX_VALUES = 2_000_000  # with aliases expanded, as is the limit on characters
MAX_PROBLEMS = 1000  # of each severity
_KIND_NAMES = ("DataContract", "Signature", "Subscription", "Trigger")

ObjectKind = Literal["Contract", "Signature", "Subscription", "Trigger"]
ObjectKey = tuple[ObjectKind, str]
Severity = Literal["error", "warning"]
T = TypeVar("T", covariant=True)


@dataclass(frozen=True, slots=True)
class FileProblem:
    severity: Severity
    file: str
    line: int
    message: str

    def __str__(self) -> str:
        place = f"{self.file}:{self.line}" if self.line else self.file
        return f"{place}: {self.severity}: {self.message}".replace("\n", " ")


@dataclass(frozen=True)
class Declared(Generic[T]):
    """An object, and the place in a file that declares it."""

    kind: ObjectKind
    name: str
    value: T
    file: str
    line: int
    source: str = ""  # the text of a contract's file

    @property
    def key(self) -> ObjectKey:
        return self.kind, fold_case(self.name)

    def summary(self) -> dict[str, Any]:
        return summarize(self.kind, self.name, self.file, self.line)


@dataclass
class Problems:
    items: list[FileProblem] = field(default_factory=list)
    counts: dict[Severity, int] = field(default_factory=lambda: {"error": 0, "warning": 0})

    def add(self, severity: Severity, file: str, line: int, message: str) -> None:
        self.counts[severity] += 1
        if self.counts[severity] <= MAX_PROBLEMS:
            self.items.append(FileProblem(severity, file, line, message))
        elif self.counts[severity] == MAX_PROBLEMS + 1:
            self.items.append(FileProblem(severity, file, line, f"Later {severity}s are not listed."))

    def sorted(self) -> list[FileProblem]:
        return sorted(self.items, key=lambda problem: (problem.file, problem.line))


@dataclass
class ParsedFolder:
    contracts: list[Declared[Contract]] = field(default_factory=list)
    signatures: list[Declared[SignatureSpec]] = field(default_factory=list)
    resources: list[Declared[Subscription | Trigger]] = field(default_factory=list)
    problems: Problems = field(default_factory=Problems)

    @property
    def objects(self) -> list[Declared[object]]:
        return [*self.contracts, *self.signatures, *self.resources]


def signature_name(contract: str, consumer: str) -> str:
    """A tab separates the parts, because neither of them can hold one."""
    return f"{contract}\t{consumer}"


def split_name(name: str) -> tuple[str, str]:
    """Reverses `signature_name`."""
    contract, _, consumer = name.partition("\t")
    return contract, consumer


def summarize(kind: ObjectKind, name: str, file: str | None = None, line: int = 0) -> dict[str, Any]:
    """Returns the fields that identify an object in JSON output."""
    contract, name = split_name(name) if kind == "Signature" else (None, name)
    return {"kind": kind, "name": name, "contract": contract, "file": file, "line": line}


def describe(kind: ObjectKind, name: str) -> str:
    if kind == "Signature":
        contract, consumer = split_name(name)
        return f"Signature {quote(consumer)} on {quote(contract)}"
    return f"{kind} {quote(name)}"


def parse(
    files: Iterable[tuple[str, str]], namespace: Identifier, variables: Mapping[str, str], unset: Severity
) -> ParsedFolder:
    """Takes the path and text of each file. `unset` is the severity of a variable that is not set."""
    parser = _Parser(namespace, variables, unset)
    for file, source in files:
        parser.read(file, source)
        if excess := parser.excess():
            parser.folder.problems.add("error", file, 1, f"The folder holds more than {excess}. Split it.")
            return ParsedFolder(problems=parser.folder.problems)
    return parser.folder


def check_signatures(folder: ParsedFolder) -> None:
    """Warns of signed columns that the folder's own contracts lack. An earlier version may still promise them."""
    contracts = {fold_case(declared.name): declared.value for declared in folder.contracts}
    for declared in folder.signatures:
        spec = declared.value
        if contract := contracts.get(fold_case(spec.contract)):
            signature = lifecycle.Signature(spec.consumer, tuple(map(parse_name, spec.columns)))
            try:
                lifecycle.sign(ContractState(contract), signature)
            except TransitionError as error:
                folder.problems.add("warning", declared.file, declared.line, str(error))


@dataclass
class _Parser:
    namespace: Identifier
    variables: Mapping[str, str]
    unset: Severity
    folder: ParsedFolder = field(default_factory=ParsedFolder)
    _size: Size = field(default_factory=Size)
    _documents: int = 0
    _places: dict[ObjectKey, str] = field(default_factory=dict)

    def excess(self) -> str | None:
        if self._documents > MAX_OBJECTS:
            return f"{MAX_OBJECTS:,} objects"
        if self._size.values > MAX_VALUES or self._size.characters > MAX_CHARACTERS:
            return (
                f"{MAX_VALUES:,} values or {MAX_CHARACTERS >> 20} MiB with its aliases and variables expanded"
            )
        return None

    def read(self, file: str, source: str) -> None:
        try:
            documents = load(source, self._size)
        except DocumentError as error:
            return self._report("error", file, error)
        if not documents:
            # A file that was emptied by accident must not make a prune end what it declared.
            return self._report("error", file, DocumentError(1, "the file is empty", "Delete it."))
        self._documents += len(documents)
        for root in documents:
            if self.excess():
                break
            try:
                model = _model(root)
                if model:
                    self._read_spec(file, root, model)
                elif len(documents) > 1:
                    raise DocumentError(root.line, "a contract shares this file", "Give it its own file.")
                else:
                    self._read_contract(file, source, root)
            except DocumentError as error:
                self._report("error", file, error)
        return None

    def _read_contract(self, file: str, source: str, root: Node) -> None:
        result = parse_documents([root], self.namespace)
        for problem in result.problems:
            self._report(
                problem.severity, file, DocumentError(problem.line, problem.message, problem.suggestion)
            )
        if contract := result.contract:
            declared = Declared("Contract", contract.id, contract, file, root["id"].line, source)
            if self._is_first(declared):
                self.folder.contracts.append(declared)

    def _read_spec(self, file: str, root: Node, model: type[Spec]) -> None:
        self._size.characters += sum(len(self.variables.get(name, "")) for name, _ in root.variables())
        parsed = spec_documents.parse(root, model, self.variables)
        for error in parsed.unset:
            self._report(self.unset, file, error)
        for error in parsed.errors:
            self._report("error", file, error)
        spec = parsed.spec
        if spec is None or (parsed.unset and self.unset == "error"):
            return
        if isinstance(spec, SignatureSpec):
            name = signature_name(spec.contract, spec.consumer)
            if self._is_first(signature := Declared("Signature", name, spec, file, root.line)):
                self.folder.signatures.append(signature)
        elif self._is_first(resource := Declared(spec.kind, spec.name, spec, file, root.line)):
            self.folder.resources.append(resource)

    def _is_first(self, declared: Declared[object]) -> bool:
        if first := self._places.get(declared.key):
            advice = "Give each contract its own id." if declared.kind == "Contract" else "Keep one."
            message = (
                f"{describe(declared.kind, declared.name)} is declared twice, here and at {first}. {advice}"
            )
            self.folder.problems.add("error", declared.file, declared.line, message)
            return False
        self._places[declared.key] = f"{declared.file}:{declared.line}"
        return True

    def _report(self, severity: Severity, file: str, error: DocumentError) -> None:
        self.folder.problems.add(severity, file, error.line, f"{error.message}. {error.suggestion}".rstrip())


def _model(root: Node) -> type[Spec] | None:
    """Returns None for a contract."""
    if root["dataContractSpecification"]:
        return None
    if not root["kind"].word():
        raise root["kind"].error("is missing", f"Add it, with one of: {', '.join(_KIND_NAMES)}.")
    return KINDS.get(choice(root["kind"], _KIND_NAMES).lower())
