fn main() {
    // Both are read by macros, so cargo would not otherwise notice a change.
    println!("cargo:rerun-if-changed=../../migrations");
    println!("cargo:rerun-if-changed=.sqlx");
    // A DATABASE_URL is meant for the server, and the build must not connect to it. Only `make queries` asks for that.
    println!("cargo:rerun-if-env-changed=SQLX_OFFLINE");
    if std::env::var_os("SQLX_OFFLINE").is_none() {
        println!("cargo:rustc-env=SQLX_OFFLINE=true");
    }
}
