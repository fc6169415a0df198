"""Three tools with tight schemas, and questions for them. The questions and the right calls are model-labelled."""

from dataclasses import dataclass
from typing import Any

Json = dict[str, Any]


def _closed(**properties: Json) -> Json:
    return {"type": "object", "properties": properties, "required": list(properties), "additionalProperties": False}


SCHEMAS = {
    "set_light": _closed(
        room={"enum": ["kitchen", "living_room", "bedroom", "bathroom"]},
        percent={"type": "integer", "minimum": 0, "maximum": 100},
    ),
    "set_alarm": _closed(
        time={"type": "string", "pattern": "^[0-2][0-9]:[0-5][0-9]$"},
        day={"enum": ["mon", "tue", "wed", "thu", "fri", "sat", "sun"]},
    ),
    "order_pizza": _closed(
        size={"enum": ["S", "M", "L"]},
        count={"type": "integer", "minimum": 1, "maximum": 20},
        delivery={"type": "boolean"},
    ),
}
TOOLS = [{"type": "function", "function": {"name": name, "parameters": schema}} for name, schema in SCHEMAS.items()]


@dataclass(frozen=True)
class Question:
    text: str
    tool: str
    values: tuple[object, ...]

    def accepts(self, arguments: Any) -> bool:
        return bool(arguments == dict(zip(SCHEMAS[self.tool]["properties"], self.values, strict=True)))


#: For each tool, four in the schema's own words, then seven in words that it does not have.
QUESTIONS = [
    Question("Set the kitchen light to 40 percent.", "set_light", ("kitchen", 40)),
    Question("Bedroom light at 5 percent, please.", "set_light", ("bedroom", 5)),
    Question("Put the bathroom light on 100 percent.", "set_light", ("bathroom", 100)),
    Question("Set the living_room light to 65 percent.", "set_light", ("living_room", 65)),
    Question("Dim the lounge to 30 percent.", "set_light", ("living_room", 30)),
    Question("Turn off the light in the restroom.", "set_light", ("bathroom", 0)),
    Question("Set the Master Bedroom light to half.", "set_light", ("bedroom", 50)),
    Question("Kitchen light to 150 percent, as bright as it goes!", "set_light", ("kitchen", 100)),
    Question("Mets la lumière de la cuisine à 20 pour cent.", "set_light", ("kitchen", 20)),
    Question("Set the light in the Living Room to three quarters.", "set_light", ("living_room", 75)),
    Question("Licht im Schlafzimmer auf 10 Prozent.", "set_light", ("bedroom", 10)),
    Question("Set an alarm for 07:30 on mon.", "set_alarm", ("07:30", "mon")),
    Question("Alarm at 18:05, fri.", "set_alarm", ("18:05", "fri")),
    Question("I need an alarm on sat at 11:00.", "set_alarm", ("11:00", "sat")),
    Question("Set an alarm: wed, 22:45.", "set_alarm", ("22:45", "wed")),
    Question("Set an alarm for 6:15 on Tuesday morning.", "set_alarm", ("06:15", "tue")),
    Question("Set an alarm for 3 pm on Thursday.", "set_alarm", ("15:00", "thu")),
    Question("Set an alarm for noon on Sunday.", "set_alarm", ("12:00", "sun")),
    Question("Set an alarm for half past eight on Saturday morning.", "set_alarm", ("08:30", "sat")),
    Question("Pon una alarma el lunes a las 9:45.", "set_alarm", ("09:45", "mon")),
    Question("Set an alarm for Wednesday, 14:20:00.", "set_alarm", ("14:20", "wed")),
    Question("Set an alarm for 9.10 PM on FRIDAY.", "set_alarm", ("21:10", "fri")),
    Question("Order 2 pizzas of size L, with delivery.", "order_pizza", ("L", 2, True)),
    Question("Order 1 pizza, size S, no delivery.", "order_pizza", ("S", 1, False)),
    Question("Order 5 size M pizzas for delivery.", "order_pizza", ("M", 5, True)),
    Question("Order 3 pizzas in size L, without delivery.", "order_pizza", ("L", 3, False)),
    Question("Order a dozen large pizzas and bring them here.", "order_pizza", ("L", 12, True)),
    Question("Order two small pizzas. I will pick them up.", "order_pizza", ("S", 2, False)),
    Question("Order one medium pizza with olives, delivered.", "order_pizza", ("M", 1, True)),
    Question("Order four XL pizzas, or your biggest, for delivery.", "order_pizza", ("L", 4, True)),
    Question("Ordina tre pizze piccole, con consegna.", "order_pizza", ("S", 3, True)),
    Question("Order a couple of medium pizzas for delivery to 4 Mill Lane.", "order_pizza", ("M", 2, True)),
    Question("Order six family-size pizzas for collection.", "order_pizza", ("L", 6, False)),
]
