"""What has been put into the connection that `duckdb.sql` uses, which no value of the pipeline holds."""

import sys
from typing import Any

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
_TABLES = {("pandas", "DataFrame"), ("polars", "DataFrame"), ("polars", "LazyFrame"), ("pyarrow", "Table")}


def is_table(value: Any) -> bool:
    return (type(value).__module__.partition(".")[0], type(value).__name__) in _TABLES


def contents() -> str:
    """Empty if nothing has been defined."""
    duckdb = sys.modules["duckdb"]
    defined = duckdb.sql(_DEFINITIONS).fetchall()
    tables = [".".join('"{}"'.format(part.replace('"', '""')) for part in name) for _, name in defined if name]
    sums = [duckdb.sql(f"select count(*), sum(hash(t)) from {table} t").fetchall() for table in tables]
    return str((defined, sums)) if defined else ""


def has_arrow_views() -> bool:
    """Their content is not read: one may be a stream, which that would use up."""
    query = "from duckdb_views() where temporary and not internal and (sql = '' or contains(sql, 'arrow_scan('))"
    return bool(sys.modules["duckdb"].sql(query).fetchall())


def has_python_functions() -> bool:
    """DuckDB does not say which code they have."""
    duckdb = sys.modules["duckdb"]
    with duckdb.connect(":memory:") as fresh:
        return not set(duckdb.sql(_NAMES_OF_FUNCTIONS).fetchall()) <= set(fresh.sql(_NAMES_OF_FUNCTIONS).fetchall())
