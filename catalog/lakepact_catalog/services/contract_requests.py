"""The requests that producers and consumers make about contracts."""

from dataclasses import asdict

from pydantic import Field

from lakepact_common import addresses
from lakepact_common.errors import BadRequestError, InvalidContractError
from lakepact_common.models import LongStr, RequestModel, ShortStr, parse_identifier
from lakepact_common.names import Identifier
from lakepact_contracts.model import Contract
from lakepact_contracts.parser import Problem, parse_contract


class ContractFile(RequestModel):
    source: str
    """The text of an ODCS file."""
    namespace: LongStr | None = None
    """The namespace of the tables whose names have none."""

    @property
    def default_namespace(self) -> Identifier:
        return parse_identifier(self.namespace) if self.namespace else ()

    def parse(self) -> tuple[Contract, tuple[Problem, ...]]:
        """Returns the contract, and the warnings about its file."""
        result = parse_contract(self.source, self.default_namespace)
        if result.contract is None:
            message = "\n".join(
                problem.render("contract") for problem in result.problems if problem.severity == "error"
            )
            raise InvalidContractError(message, problems=list(map(asdict, result.problems)))
        return result.contract, result.problems


class ApplyContractRequest(ContractFile):
    if_plan: ShortStr | None = None
    """The `id` of a plan for this file. The file is refused if it would no longer do what that plan showed."""


class StepRequest(RequestModel):
    if_state: ShortStr | None = None
    """The `state_id` that the step was decided on. The step is refused if the contract is in another state."""


class ConsumerRequest(StepRequest):
    consumer: ShortStr


class SignContractRequest(ConsumerRequest):
    columns: list[LongStr] = Field(default=[], max_length=10_000)
    notify: LongStr = ""
    """An e-mail address, a Slack webhook or any other webhook."""
    holder: ShortStr | None = None
    """A group or role of the caller's, whose members may then approve or unsign. By default, only the caller may."""


class ProposeContractRequest(ContractFile, SignContractRequest):
    pass


class TerminateContractRequest(StepRequest):
    reason: LongStr | None = None


class OverrideContractRequest(StepRequest):
    reason: LongStr


def check_address(notify: str) -> None:
    if notify and addresses.parse(notify) is None:
        raise BadRequestError("notify must be an e-mail address, or an http:// or https:// URL")
