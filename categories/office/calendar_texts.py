"""The calendar tools' messages."""

from categories.office.texts import Text

EVENT = Text(
    "{title} on {date_iso} at {time} for {duration_minutes} minutes.",
    "{title} em {date} às {time} por {duration_minutes} minutos.",
)
CREATED = Text("Event {event_id} created: {event}", "Evento criado: {event}")
OVERLAPS = Text(" It overlaps {others}.", "")  # clients match the pt-BR sentence whole
EVENTS = Text("Events:", "Eventos simulados:")
MORE = Text("And {more} more: ask with offset {offset}.", "E mais {more}: use offset {offset}.")
NONE = Text("No events found.", "Nenhum evento simulado encontrado.")
NONE_ON = Text("No events found for {date}.", "Nenhum evento simulado encontrado em {date}.")
SLOTS = Text("Available times for {date}: {slots}.", "Horários disponíveis em {date}: {slots}.")
NO_SLOTS = Text("No times are available for {date}.", "Nenhum horário disponível em {date}.")
DELETED = Text("Event {event_id} deleted.", "Evento {event_id} removido com sucesso.")

NOT_FOUND = Text(
    "Event {event_id} was not found. calendar_list_events gives the ids.",
    "Evento {event_id} não encontrado. calendar_list_events mostra os ids.",
)
SKIPPED = Text(
    "There is no {time} on {day} in {zone}: the clocks go forward then.",
    "Não existe {time} em {day} em {zone}: os relógios são adiantados nessa hora.",
)
FULL = Text(
    "The calendar for callers with no key is full at {maximum} events. "
    "Delete one, or send an agent key.",
    "A agenda de quem não tem chave está cheia, com {maximum} eventos. "
    "Remova um, ou envie uma chave de agente.",
)
