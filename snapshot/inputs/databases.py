"""What has been put into the connection that `duckdb.sql` uses, which no value of the pipeline holds.

A query would end a result that the program is still fetching there. So none is run unless the connection is idle.
"""

import sys
from collections.abc import Iterable
from typing import Any

from snapshot.keys import known, memos
from snapshot.keys.walk.fields import is_users_function
from snapshot.keys.walk.values import digest_of

# It is only bound, and never run. Binding takes the open transaction if there is one, and else a new one.
_TRANSACTION = """from query('select 1 as "' || txid_current() || '"')"""
# Each row is a definition, and the name of a table or registered frame whose content counts too.
_DEFINITIONS = r"""
    select table_name, [database_name, schema_name, table_name] from duckdb_tables()
    where database_name in ('memory', 'temp')
    union all select view_name || regexp_replace(coalesce(sql, ''), '__duckdb_source_\w+', ''),
        if(contains(sql, 'pandas_scan('), [database_name, schema_name, view_name], null)
    from duckdb_views() where not internal
    union all select function_name || parameters::text || macro_definition, null from duckdb_functions()
    where not internal and macro_definition is not null
    union all select name || '=' || coalesce(value, ''), null from duckdb_variables() order by all
"""
_NAMES_OF_FUNCTIONS = "select distinct function_name from duckdb_functions() where function_type = 'scalar'"


def digest(namespaces: Iterable[dict[str, Any]]) -> bytes | None:
    """Empty if nothing has been defined, and None if that cannot be told. `namespaces` are of the code that queries."""
    if (duckdb := sys.modules.get("duckdb")) is None:
        return b""
    try:
        if duckdb.sql(_TRANSACTION).columns == duckdb.sql(_TRANSACTION).columns:
            return None
        defined, has_views, has_functions = _contents(), _has_arrow_views(), _has_python_functions()
    except duckdb.Error:
        return None
    registered = [
        (name, memos.of_value(value))
        for namespace in namespaces
        for name, value in sorted(namespace.items())
        if (has_views and name[0] != "_" and known.is_table(value)) or (has_functions and is_users_function(value))
    ]
    return digest_of(defined, registered) if defined or registered else b""


def _contents() -> str:
    duckdb = sys.modules["duckdb"]
    defined = duckdb.sql(_DEFINITIONS).fetchall()
    tables = [".".join('"{}"'.format(part.replace('"', '""')) for part in name) for _, name in defined if name]
    sums = [duckdb.sql(f"select count(*), sum(hash(t)) from {table} t").fetchall() for table in tables]
    return str((defined, sums)) if defined else ""


def _has_arrow_views() -> bool:
    """Their content is not read: one may be a stream, which that would use up."""
    query = "from duckdb_views() where temporary and not internal and (sql = '' or contains(sql, 'arrow_scan('))"
    return bool(sys.modules["duckdb"].sql(query).fetchall())


def _has_python_functions() -> bool:
    """DuckDB does not say which code they have."""
    duckdb = sys.modules["duckdb"]
    with duckdb.connect(":memory:") as fresh:
        return not set(duckdb.sql(_NAMES_OF_FUNCTIONS).fetchall()) <= set(fresh.sql(_NAMES_OF_FUNCTIONS).fetchall())
