"""Alembic runs this with the writer's connection, inside the writer's transaction."""

from alembic import context

context.configure(connection=context.config.attributes["connection"], version_table="autoforge_format")
context.run_migrations()
