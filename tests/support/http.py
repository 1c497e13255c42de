"""A client for a server on loopback."""

import requests


def call(url, path, method="POST", **options):
    """`options` go to `requests`. No proxy of the environment is used."""
    with requests.Session() as session:
        session.trust_env = False
        return session.request(method, url + path, **{"timeout": 60} | options)


def libre(url, text, source="en", target="fr", **parameters):
    """The answer to a request in LibreTranslate's protocol, which must succeed."""
    response = call(url, "/translate", json={"q": text, "source": source, "target": target} | parameters)
    assert response.status_code == 200, response.text
    return response.json()


def upload_glossary(url, entries, **options):
    """The response to a new glossary from English to French, in version 2 of DeepL's protocol."""
    glossary = {"name": "terms", "source_lang": "en", "target_lang": "fr", "entries": entries}
    return call(url, "/v2/glossaries", json=glossary, **options)
