//! `spanlease user` and `spanlease portal`

use std::path::{Path, PathBuf};

use reqwest::Method;
use spanlease_api_types::access::{NewUser, Role, SignInLink, User, UserChange};
use spanlease_model::{
    Invalid, Name, Secret, inert,
    problem::{Code, Failure},
};

use crate::{
    client::Client,
    input::read_secret,
    output::{Output, table},
    render,
};

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// Add a user, who can then sign in to the portal
    Add {
        #[command(flatten)]
        who: UserRef,
        /// viewer, member or admin
        #[arg(long, default_value = "member")]
        role: Role,
        /// A file with the password, or /dev/stdin; without one, the user signs in only by OIDC
        #[arg(long, value_name = "FILE")]
        password_file: Option<PathBuf>,
    },
    /// Change a user's role or password
    #[command(group = clap::ArgGroup::new("change").args(["role", "password_file"]).required(true).multiple(true))]
    Set {
        #[command(flatten)]
        who: UserRef,
        /// viewer, member or admin
        #[arg(long)]
        role: Option<Role>,
        /// A file with the new password, or /dev/stdin
        #[arg(long, value_name = "FILE")]
        password_file: Option<PathBuf>,
    },
    /// Remove a user, with their sessions and tokens
    Remove(UserRef),
    /// List users
    List(Account),
}

#[derive(clap::Args)]
pub(crate) struct Account {
    /// For an operator: this tenant's, and not the operators' own
    #[arg(long)]
    tenant: Option<Name>,
}

#[derive(clap::Args)]
pub(crate) struct UserRef {
    /// For sign-in by OIDC, the user's e-mail address
    name: String,
    #[command(flatten)]
    account: Account,
}

impl Account {
    pub(crate) fn filter(&self) -> Vec<(&'static str, String)> {
        Vec::from_iter(self.tenant.as_ref().map(|tenant| ("tenant", tenant.to_string())))
    }
}

impl UserRef {
    async fn route(&self, client: &Client) -> anyhow::Result<String> {
        let users: Vec<User> = client.list("/users", &self.account.filter(), usize::MAX).await?;
        let found = users.iter().find(|user| user.name.eq_ignore_ascii_case(self.name.trim()));
        let account = self.account.tenant.as_ref().map_or("this context's account".into(), |it| format!("tenant {it}"));
        let unknown = || Failure::new(Code::NotFound, format!("{account} has no user named {}", inert(&self.name)));
        Ok(format!("/users/{}", found.ok_or_else(unknown)?.id))
    }
}

fn password(file: Option<&Path>) -> Result<Option<Secret>, Invalid> {
    file.map(read_secret).transpose()
}

fn users_table(users: &[User]) -> String {
    let row = |user: &User| {
        let last = user.last_sign_in_at.map_or("never".into(), render::time);
        [user.name.clone(), user.role.to_string(), if user.has_password { "yes" } else { "no" }.into(), last]
    };
    table(["NAME", "ROLE", "PASSWORD", "LAST SIGN-IN"], users.iter().map(row))
}

pub(crate) async fn run(client: &Client, command: Command, output: Output) -> anyhow::Result<()> {
    let user: User = match command {
        Command::Add { who: UserRef { name, account }, role, password_file } => {
            let password = password(password_file.as_deref())?;
            client.post("/users", &NewUser { name, role, password, tenant: account.tenant }).await?
        }
        Command::Set { who, role, password_file } => {
            let change = UserChange { role, password: password(password_file.as_deref())? };
            client.exchange(Method::PATCH, &who.route(client).await?, &change).await?
        }
        Command::Remove(who) => {
            client.delete(&who.route(client).await?).await?;
            output.note(format_args!("{} is removed", who.name));
            return Ok(());
        }
        Command::List(account) => {
            let users: Vec<User> = client.list("/users", &account.filter(), usize::MAX).await?;
            output.result(&users, users.iter().map(|user| &user.name), || users_table(&users));
            return Ok(());
        }
    };
    output.result(&user, [&user.name], || users_table(std::slice::from_ref(&user)));
    Ok(())
}

pub(crate) async fn portal(client: &Client, output: Output) -> anyhow::Result<()> {
    let link: SignInLink = client.post("/sign-in-links", &()).await?;
    output.note(format_args!("this link signs one browser in, until {}:", render::time(link.expires_at)));
    output.result(&link, [link.url.expose()], || link.url.expose().into());
    Ok(())
}
