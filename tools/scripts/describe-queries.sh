#!/usr/bin/env bash
# Rewrites broker/store/.sqlx, the descriptions against which the store's queries are checked at compile time.
# It compiles the store against a throwaway PostgreSQL that has the migrations applied. Arguments go to `cargo clippy`.
set -euo pipefail
cd "$(dirname "$0")/../.."
PATH=$PATH:$(find /usr/lib/postgresql /usr/pgsql-* -maxdepth 2 -name bin 2>/dev/null | sort -V | tail -1 || true)

scratch=$(mktemp -d)
server=()
if [ "$(id -u)" = 0 ]; then
    # PostgreSQL refuses to run as root.
    chown nobody "$scratch"
    server=(runuser -u nobody --)
fi
as_server() { (cd "$scratch" && "${server[@]}" "$@" >/dev/null); }
trap 'as_server pg_ctl stop -D data -m immediate || true; rm -rf "$scratch"' EXIT
as_server initdb -D data --username spanlease --auth trust --encoding UTF8 --locale C --no-sync
as_server pg_ctl start -D data -l log -o "-k $scratch -c listen_addresses= -p 5432"

url="postgres://spanlease@localhost:5432/postgres?host=$scratch"
for migration in migrations/*.sql; do
    psql --quiet --no-psqlrc --set ON_ERROR_STOP=1 --single-transaction --file "$migration" "$url"
done

# The macros write the descriptions as they expand. The old ones stay unless the store compiles.
mkdir "$scratch/described"
touch broker/store/src/lib.rs
[ $# -gt 0 ] || set -- --package spanlease-store
SQLX_OFFLINE=false SQLX_OFFLINE_DIR=$scratch/described DATABASE_URL=$url cargo clippy "$@"
rm -rf broker/store/.sqlx
cp -r "$scratch/described" broker/store/.sqlx
