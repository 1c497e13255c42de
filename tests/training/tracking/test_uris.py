import contextlib
import sqlite3

import pytest

from raynmt import InputError
from raynmt.storage.location import Location
from raynmt.training.tracking.uris import check_database, mask_secrets, redact, sqlite_file, tracking_uri


@pytest.mark.parametrize(
    ("uri", "public"),
    [
        ("https://ada:hunter2@host.test:5000/mlflow", "https://host.test:5000/mlflow"),
        ("https://hunter2@host.test", "https://host.test"),
        ("http://[::1]:5000/?token=hunter2", "http://[::1]:5000/"),
        ("http://host.test?hunter2", "http://host.test"),
        ("ada:hunter2@host.test:5000", "host.test:5000"),
        ("postgresql+psycopg2://ada:p@ss/w?r#hunter2@db.test/mlflow", "postgresql+psycopg2://db.test/mlflow"),
        ("postgresql://db.test/mlflow?user=ada@corp.test&password=hunter2", "postgresql://db.test/mlflow"),
        ("mysql://ada:hunter2?a=b@db.test/mlflow", "mysql://db.test/mlflow"),
        ("mssql+pyodbc:///?odbc_connect=UID%3Dada%3BPWD%3Dhunter2", "mssql+pyodbc:///"),
    ],
)
def test_credentials_are_redacted_and_masked(uri, public):
    assert redact(uri) == public
    assert "hunter2" not in mask_secrets(f"Cannot reach {uri}/api: {uri!r}", uri)


def test_a_password_is_masked_however_it_is_quoted_and_other_words_stay():
    uri = "mysql://ml:open%20sesame%21@db.test/mlflow?charset=utf8"
    masked = mask_secrets("mlflow utf8 ml 'open sesame!' open+sesame%21", uri)
    assert masked == "mlflow utf8 *** '***' ***"


@pytest.mark.parametrize("uri", ["sqlite:////a@b/mlflow.db?timeout=9", "databricks", "databricks://scope:prefix"])
def test_a_uri_without_credentials_stays(uri):
    assert redact(uri) == uri


def test_a_relative_database_is_the_same_from_any_working_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MLFLOW_TRACKING_URI", "sqlite:///my.db?timeout=9")
    assert tracking_uri(Location.of("run")) == f"sqlite:///{tmp_path}/my.db?timeout=9"


def test_a_users_own_database_is_refused_and_left_as_it_is(tmp_path):
    uri = tracking_uri(Location.of(tmp_path / "run"))
    database = sqlite_file(uri)
    with contextlib.closing(sqlite3.connect(database)) as connection:
        connection.execute("CREATE TABLE experiments (name TEXT)")
    for content in (database.read_bytes(), b"My notes, which are not a database at all.\n" * 9):
        database.write_bytes(content)
        with pytest.raises(InputError, match=r"mlflow\.db is not an MLflow database"):
            check_database(uri)
        assert database.read_bytes() == content
        assert list(tmp_path.iterdir()) == [database]
