"""DuckDB. No value of the pipeline holds the connection that `duckdb.sql` uses."""

from typing import Any

from snapshot.libraries.interface import Library, Setting, Unvouched

# It is only bound, and never run. Binding takes the open transaction if there is one, and else a new one.
_TRANSACTION = """from query('select 1 as "' || txid_current() || '"')"""
_CONTENTS = """
    select 'database', database_name from duckdb_databases()
    union all select 'table', table_name from duckdb_tables()
    union all select 'view', view_name from duckdb_views() where not internal
    union all select 'type', type_name from duckdb_types() where not internal
    union all select 'sequence', sequence_name from duckdb_sequences()
    union all select 'variable', name from duckdb_variables()
    union all select distinct 'function', function_name from duckdb_functions()
"""
_SETTINGS = "select name, value from duckdb_settings()"
# They decide how fast a query runs, or what is shown meanwhile.
_OF_RESOURCES = ("thread", "memory", "temp_directory", "progress", "profil", "log", "allocator", "duckdb_api")


def _default_connection(duckdb: Any) -> Unvouched | None:
    """None while it is like a new one. A query would end a result that is open there, so none is run then."""
    try:
        if duckdb.sql(_TRANSACTION).columns == duckdb.sql(_TRANSACTION).columns:
            return Unvouched("queries DuckDB's default connection, which is in use,")
        contents, settings = set(duckdb.sql(_CONTENTS).fetchall()), dict(duckdb.sql(_SETTINGS).fetchall())
        with duckdb.connect(":memory:") as new:
            contents -= set(new.sql(_CONTENTS).fetchall())
            defaults = dict(new.sql(_SETTINGS).fetchall())
    except duckdb.Error:
        return Unvouched("queries DuckDB's default connection, which cannot be examined,")
    changed = (name for name, default in defaults.items() if settings.get(name, default) != default)
    contents |= {("setting", name) for name in changed if not any(word in name for word in _OF_RESOURCES)}
    if not contents:
        return None
    return Unvouched(f"queries DuckDB's default connection, which the program has given a {min(contents)[0]},")


def _databases(connection: Any) -> list[str]:
    """A connection of its own leaves an open result alone."""
    with connection.cursor() as own:
        return [path for _, _, path in own.execute("pragma database_list").fetchall() if path]


_QUERIES = ("sql", "query", "execute", "executemany", "table", "view", "from_query", "default_connection", "cursor")
_RELATIONS = ("read_csv", "read_json", "read_parquet", "from_parquet", "from_csv_auto", "from_df", "from_arrow")

LIBRARY = Library(
    database_endings=(".duckdb", ".ddb"),
    files={(package, "DuckDBPyConnection"): _databases for package in ("duckdb", "_duckdb")},
    finds_tables=("duckdb",),
    settings=(
        Setting(
            "DuckDB's default connection",
            "duckdb",
            _default_connection,
            names=frozenset(f"duckdb.{name}" for name in (*_QUERIES, *_RELATIONS)),
            is_costly=True,
        ),
    ),
    reads_in_c={"duckdb": ()},
)
