"""CAP 1.2 messages, as a city's warning system would write them."""

from xml.sax.saxutils import escape

HEAD = {"identifier": "flood-1", "sender": "city@example.org", "sent": "2027-01-01T10:00:00+01:00"}
HEAD |= {"status": "Actual", "msgType": "Alert", "scope": "Public"}
INFO = {"category": "Met", "event": "Flood", "urgency": "Immediate", "severity": "Extreme", "certainty": "Observed"}
INFO |= {"headline": "Crue à la gare", "instruction": "Go to <higher> ground."}


def cap(*infos, **head):
    def elements(fields):
        return "".join(f"  <{name}>{escape(value)}</{name}>\n" for name, value in fields.items() if value is not None)

    blocks = "".join(f"<info>\n{elements(INFO | info)}</info>\n" for info in infos or [{}])
    return (
        '<?xml version="1.0" encoding="UTF-8"?>\n<alert xmlns="urn:oasis:names:tc:emergency:cap:1.2">\n'
        f"{elements(HEAD | head)}{blocks}</alert>\n"
    )


def references(*identifiers):
    return " ".join(f"{HEAD['sender']},{each},{HEAD['sent']}" for each in identifiers)
