"""The append-only record of kernels, results and model calls, in SQLite or PostgreSQL. All SQL is in this package.

Reading needs only the database's driver, so that `show` answers at once. SQLAlchemy loads with the writer.
"""

FORMAT = "0001"  # the newest Alembic revision
