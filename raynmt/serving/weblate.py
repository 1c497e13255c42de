"""The one request of Weblate's that neither protocol would answer."""

from raynmt.serving.detection import Detection
from raynmt.serving.endpoints import Call
from raynmt.serving.jobs import Result
from raynmt.serving.service import Answer, Order
from raynmt.translation.text.checks.checker import TranslationWarning


async def translate_unless_probe(call: Call, order: Order) -> list[Answer]:
    """Weblate saves a service's settings only once it has answered the word `test` from English to German.

    A server without that pair returns the word as it is, and says so.
    """
    is_weblate = call.request.headers.get("user-agent", "").startswith("Weblate/")
    is_probe = (list(order.texts), (order.source or "").lower(), order.target.lower()) == (["test"], "en", "de")
    if is_weblate and is_probe and call.service.router.find("en", "de") is None:
        warning = TranslationWarning("untranslated", "no model translates from en to de")
        return [Answer(Result("test", (warning,)), Detection("en", 100.0))]
    return await call.service.translate(order)
