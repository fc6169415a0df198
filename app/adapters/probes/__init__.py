"""Each probe asks a server one question, and returns what it found. Those for one server alone are in its file."""

from ..base import Probe
from ..facts import Ability
from . import routes, tool_parser

#: The `later_probes` that suit every server.
COMMON: dict[Ability, Probe] = {
    Ability.CONTINUES: routes.continues,
    Ability.CONTINUES_WITH_MEDIA: routes.continues_with_media,
    Ability.FORCES_A_CALL: tool_parser.forces_a_call,
    Ability.FORCES_NAMED_CALL: tool_parser.forces_named_call,
}
