//! A libpq connection URL, as one driver configuration for each of its hosts.
//!
//! The driver can try several hosts itself, but it waits for ever on one that accepts a connection
//! and then says nothing. It also spells some parameters its own way, and knows none for TLS roots.

use std::net::IpAddr;
use std::os::unix::ffi::OsStringExt;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use tokio_postgres::Config;
use tokio_postgres::config::{Host, LoadBalanceHosts, SslMode, TargetSessionAttrs};

use crate::contract::{Error, Result};
use crate::store::{PostgresStore, random};

const CONNECT_TIME: Duration = Duration::from_secs(5);
const DEFAULT_PORT: u16 = 5432;

/// The parameters that go to the driver as they are.
const DRIVER_PARAMETERS: [&str; 15] = [
    "application_name",
    "channel_binding",
    "connect_timeout",
    "dbname",
    "hostaddr",
    "keepalives",
    "keepalives_idle",
    "keepalives_interval",
    "keepalives_retries",
    "load_balance_hosts",
    "options",
    "password",
    "sslnegotiation",
    "tcp_user_timeout",
    "user",
];

pub(super) struct Url {
    /// In the order in which they are tried.
    hosts: Vec<Config>,
    pub tls: Tls,
    /// How long each host has to accept a connection and sign us in.
    connect_time: Duration,
    /// The host to try first: the last that answered, so that a silent one is waited for only once.
    preferred: AtomicUsize,
}

#[derive(Debug, PartialEq)]
pub(super) enum Tls {
    Off,
    /// The server's certificate is checked against the file of `roots`, or else the system's.
    Verified {
        roots: Option<String>,
    },
}

impl Url {
    pub(super) fn new(settings: &PostgresStore) -> Result<Self> {
        Self::parse(settings, std::env::var_os("PGPASSWORD").map(OsStringExt::into_vec))
    }

    fn parse(settings: &PostgresStore, fallback_password: Option<Vec<u8>>) -> Result<Self> {
        let (base, query) = split_query(&settings.url);
        let parameters = Parameters::parse(query)?;
        let whole = format!("{base}?{}", parameters.for_driver.join("&"));
        // The cause is left out, since it may quote a password.
        let mut whole: Config = whole.trim_end_matches('?').parse().map_err(|_| malformed())?;
        let tls = parameters.tls(&whole);

        whole.ssl_mode(if tls == Tls::Off { SslMode::Disable } else { SslMode::Require });
        if let Some(password) =
            fallback_password.filter(|_| whole.get_password().is_none_or(<[u8]>::is_empty))
        {
            whole.password(password);
        }
        if !parameters.sets_keepalives_idle {
            whole.keepalives_idle(settings.timeout);
        }
        if whole.get_tcp_user_timeout().is_none() {
            whole.tcp_user_timeout(settings.timeout);
        }

        let mut hosts = each_host(&whole, parameters.ports)?;
        if whole.get_load_balance_hosts() == LoadBalanceHosts::Random {
            let first = usize::from(u16::from_le_bytes(random()?)) % hosts.len().max(1);
            hosts.rotate_left(first);
        }
        if parameters.prefers_standby {
            let mut standbys = hosts.clone();
            for host in &mut standbys {
                host.target_session_attrs(TargetSessionAttrs::ReadOnly);
            }
            hosts.splice(..0, standbys);
        }
        let connect_time =
            whole.get_connect_timeout().map_or(CONNECT_TIME, |time| *time).min(settings.timeout);
        Ok(Self { hosts, tls, connect_time, preferred: 0.into() })
    }

    /// Calls `connect` with each host and its time limit in turn, until one succeeds.
    pub(super) async fn try_hosts<T, Connecting: Future<Output = Result<T>>>(
        &self,
        mut connect: impl FnMut(Config, Duration) -> Connecting,
    ) -> Result<T> {
        let in_turn = self.hosts.iter().enumerate().cycle().skip(self.preferred.load(Ordering::Relaxed));
        let mut failures = Vec::new();
        for (index, host) in in_turn.take(self.hosts.len()) {
            match connect(host.clone(), self.connect_time).await {
                Ok(connected) => {
                    self.preferred.store(index, Ordering::Relaxed);
                    return Ok(connected);
                }
                Err(error) => failures.push((index + 1, error)),
            }
        }
        // Errors identify hosts by number, because what parses as a host name may be the rest of a password
        // that contains an `@`.
        failures.sort_by_key(|(number, _)| *number);
        let (last, error) = failures.pop().ok_or_else(malformed)?;
        let earlier: String =
            failures.iter().map(|(number, error)| format!("host {number}: {error}. ")).collect();
        Err(if failures.is_empty() { error } else { error.about(format!("{earlier}host {last}")) })
    }
}

/// Splits off the URL's query. As in the driver, the credentials extend to the first `@`, and so may contain
/// a `?`.
fn split_query(url: &str) -> (&str, &str) {
    let host = url.find('@').unwrap_or(0);
    let mark = url.match_indices('?').map(|(index, _)| index).find(|index| *index >= host);
    let parts = mark.and_then(|mark| url.split_at_checked(mark));
    parts.map_or((url, ""), |(base, query)| (base, query.trim_start_matches('?')))
}

/// What the URL's query says.
#[derive(Default)]
struct Parameters {
    /// Each is `name=value`, in the driver's spelling and still percent-encoded.
    for_driver: Vec<String>,
    /// Whether to use TLS. If it is `None`, that depends on whether the hosts are local.
    encrypt: Option<bool>,
    roots: Option<String>,
    /// How many ports it gives. They replace those beside the hosts.
    ports: usize,
    sets_keepalives_idle: bool,
    prefers_standby: bool,
}

enum Refusal {
    Unknown,
    /// The name is known, and so is no secret. The text completes "its URL's parameter `name` …".
    Known(&'static str),
}

impl Parameters {
    fn parse(query: &str) -> Result<Self> {
        let mut parameters = Self::default();
        // A password with a bare `@`, `?` or `&` spills into what looks like other parameters.
        let mut may_be_secret = query.contains('@');
        for (index, pair) in query.split('&').filter(|pair| !pair.is_empty()).enumerate() {
            let (name, value) = pair.split_once('=').ok_or_else(malformed)?;
            let name = decoded(name);
            parameters.add(&name, value).map_err(|refusal| {
                let is_a_word = name.len() <= 40 && name.chars().all(|c| c.is_ascii_alphabetic() || c == '_');
                Error::config(match refusal {
                    Refusal::Known(problem) => format!("its URL's parameter `{name}` {problem}"),
                    Refusal::Unknown if is_a_word && !may_be_secret => {
                        format!("its URL has the unknown parameter `{name}`; correct it, or remove it")
                    }
                    Refusal::Unknown => format!(
                        "parameter {} of its URL is unknown; remove it, or if it is part of the password, \
                         percent-encode that",
                        index + 1
                    ),
                })
            })?;
            may_be_secret |= name == "password";
        }
        Ok(parameters)
    }

    fn add(&mut self, name: &str, encoded: &str) -> Result<(), Refusal> {
        let refuse = |problem| Err(Refusal::Known(problem));
        match (name, decoded(encoded).as_str()) {
            ("sslmode", "disable") => self.encrypt = self.encrypt.or(Some(false)),
            ("sslmode", "require" | "verify-ca" | "verify-full") | ("ssl", "true") | ("requiressl", "1") => {
                self.encrypt = Some(true);
            }
            ("sslmode", "allow" | "prefer") | ("requiressl", "0") => {}
            ("sslmode", _) => return refuse("must be `disable` or `verify-full`"),
            ("sslrootcert", file) => self.roots = Some(file.into()),

            ("target_session_attrs", "any" | "read-write" | "read-only") => self.pass(name, encoded)?,
            // The store needs to write, which only a primary lets it do.
            ("target_session_attrs", "primary") => self.pass(name, "read-write")?,
            ("target_session_attrs", "standby") => self.pass(name, "read-only")?,
            ("target_session_attrs", "prefer-standby") => self.prefers_standby = true,
            ("target_session_attrs", _) => {
                return refuse(
                    "must be `any`, `read-write`, `primary`, `read-only`, `standby` or `prefer-standby`",
                );
            }
            ("host", _) => encoded.split(',').try_for_each(|host| self.pass(name, host))?,
            ("port", ports) => {
                self.ports += ports.split(',').count();
                self.pass(name, encoded)?;
            }
            ("keepalives_count", _) => self.pass("keepalives_retries", encoded)?,
            _ if DRIVER_PARAMETERS.contains(&name) => {
                self.sets_keepalives_idle |= name == "keepalives_idle";
                self.pass(name, encoded)?;
            }

            // These only ask for what the driver does anyway.
            ("fallback_application_name" | "sslcompression", _)
            | ("client_encoding", "UTF8" | "UTF-8" | "utf8" | "utf-8" | "auto")
            | ("gssencmode", "disable" | "prefer")
            | ("sslcertmode", "disable" | "allow")
            | ("sslsni", "1")
            | ("ssl_min_protocol_version", "TLSv1" | "TLSv1.1" | "TLSv1.2") => {}
            ("client_encoding" | "gssencmode" | "sslcertmode" | "sslsni" | "ssl_min_protocol_version", _)
            | ("ssl" | "requiressl", _) => return refuse("is not supported with that value; remove it"),
            ("sslcert" | "sslkey" | "sslpassword", _) => {
                return refuse("is not supported, as there are no client certificates; use a password");
            }
            ("passfile" | "service", _) => {
                return refuse(
                    "is not supported; put the settings in the URL, and the password in PGPASSWORD",
                );
            }
            ("sslcrl" | "sslcrldir" | "ssl_max_protocol_version" | "require_auth" | "requirepeer", _) => {
                return refuse("is not supported; remove it");
            }
            _ => return Err(Refusal::Unknown),
        }
        Ok(())
    }

    /// Passes a parameter on to the driver. It is first parsed alone, so that an error can name the parameter
    /// with the bad value.
    fn pass(&mut self, name: &str, encoded: &str) -> Result<(), Refusal> {
        let pair = format!("{name}={}", encoded.replace('@', "%40").replace('?', "%3F"));
        let alone = format!("postgres://?{pair}").parse::<Config>();
        alone.map_err(|_| Refusal::Known("has a value that is not valid; correct it"))?;
        self.for_driver.push(pair);
        Ok(())
    }

    fn tls(&self, whole: &Config) -> Tls {
        let stays_here =
            whole.get_hosts().iter().all(is_local) && whole.get_hostaddrs().iter().all(IpAddr::is_loopback);
        let is_wanted = || self.roots.is_some() || !stays_here;
        match self.encrypt.unwrap_or_else(is_wanted) {
            true => Tls::Verified { roots: self.roots.clone().filter(|file| file != "system") },
            false => Tls::Off,
        }
    }
}

/// The last `query_ports` of the ports in `whole` came from the query.
fn each_host(whole: &Config, query_ports: usize) -> Result<Vec<Config>> {
    let names = whole.get_hosts();
    let addresses = whole.get_hostaddrs();
    let ports = whole.get_ports();
    let skipped = if query_ports > 0 { ports.len().saturating_sub(query_ports) } else { 0 };
    let count = names.len().max(addresses.len());
    // A query that adds hosts to those before it adds their ports too.
    let ports = if ports.len() == count { ports } else { ports.get(skipped..).unwrap_or_default() };
    if count == 0 {
        return Err(Error::config("its URL names no host; write it like postgres://user@host:5432/database"));
    }
    if ![names.len(), addresses.len()].iter().all(|given| [0, count].contains(given))
        || ![0, 1, count].contains(&ports.len())
    {
        return Err(Error::config(
            "its URL has lists of `host`, `hostaddr` and `port` that differ in length",
        ));
    }
    let one = |index| {
        let mut config = without_hosts(whole);
        match names.get(index) {
            Some(Host::Tcp(name)) => config.host(name),
            Some(Host::Unix(folder)) => config.host_path(folder),
            None => &mut config,
        };
        if let Some(address) = addresses.get(index) {
            config.hostaddr(*address);
        }
        config.port(ports.get(index).or(ports.first()).copied().unwrap_or(DEFAULT_PORT));
        config
    };
    Ok((0..count).map(one).collect())
}

/// Copies every setting except the hosts. The driver can add hosts to a configuration, but not remove them.
fn without_hosts(whole: &Config) -> Config {
    let mut config = Config::new();
    config
        .application_name("seamgate")
        .ssl_mode(whole.get_ssl_mode())
        .ssl_negotiation(whole.get_ssl_negotiation())
        .channel_binding(whole.get_channel_binding())
        .target_session_attrs(whole.get_target_session_attrs())
        .load_balance_hosts(whole.get_load_balance_hosts())
        .keepalives(whole.get_keepalives())
        .keepalives_idle(whole.get_keepalives_idle());
    copy(&mut config, whole.get_user(), Config::user);
    copy(&mut config, whole.get_password(), Config::password);
    copy(&mut config, whole.get_dbname(), Config::dbname);
    copy(&mut config, whole.get_options(), Config::options);
    copy(&mut config, whole.get_connect_timeout().copied(), Config::connect_timeout);
    copy(&mut config, whole.get_tcp_user_timeout().copied(), Config::tcp_user_timeout);
    copy(&mut config, whole.get_keepalives_interval(), Config::keepalives_interval);
    copy(&mut config, whole.get_keepalives_retries(), Config::keepalives_retries);
    config
}

fn copy<T>(config: &mut Config, value: Option<T>, set: impl FnOnce(&mut Config, T) -> &mut Config) {
    if let Some(value) = value {
        set(config, value);
    }
}

fn decoded(text: &str) -> String {
    let pair = format!("={text}");
    url::form_urlencoded::parse(pair.as_bytes()).map(|(_, value)| value).collect()
}

fn is_local(host: &Host) -> bool {
    match host {
        Host::Tcp(name) => {
            name == "localhost" || name.parse().is_ok_and(|address: IpAddr| address.is_loopback())
        }
        Host::Unix(_) => true,
    }
}

fn malformed() -> Error {
    Error::config("its URL is not like postgres://user:password@host:5432/database?sslmode=require")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(url: &str) -> Result<Url> {
        Url::parse(&PostgresStore::new(url), Some(b"from the environment".into()))
    }

    #[test]
    fn each_host_gets_every_other_setting() {
        let shared = "connect_timeout=2&keepalives_idle=7&keepalives_interval=3&tcp_user_timeout=900\
            &options=-c%20a=b&channel_binding=require&sslnegotiation=direct&sslmode=require";
        let libpq = "target_session_attrs=primary&keepalives_count=4&gssencmode=disable&client_encoding=UTF8";
        let driver = "target_session_attrs=read-write&keepalives_retries=4&application_name=seamgate";
        let expected = ["a:1", "[::1]:2", "%2Frun:5432"]
            .map(|host| format!("postgres://me:pw@{host}/db?{shared}&{driver}").parse::<Config>().unwrap());
        for url in [
            format!("postgres://me:pw@a:1,[::1]:2,%2Frun/db?{shared}&{libpq}"),
            format!("postgresql://me@/db?host=a,::1,/run&port=1,2,&{shared}&{libpq}&password=pw"),
        ] {
            let url = parse(&url).unwrap();
            assert_eq!((url.hosts.as_slice(), url.connect_time), (&expected[..], Duration::from_secs(2)));
        }
        assert_eq!(parse("postgres://a/db?port=9").unwrap().hosts[0].get_ports(), [9]);
        assert_eq!(parse("host=a,b user=me").unwrap().hosts.len(), 2);
        let standbys_first = parse("postgres://a/db?target_session_attrs=prefer-standby").unwrap().hosts;
        let wanted: Vec<_> = standbys_first.iter().map(Config::get_target_session_attrs).collect();
        assert_eq!(wanted, [TargetSessionAttrs::ReadOnly, TargetSessionAttrs::Any]);
    }

    #[test]
    fn the_password_in_the_url_wins_over_the_environment() {
        for (url, password) in [
            ("postgres://me@a/db", "from the environment"),
            ("postgres://me:p?w@a/db?sslmode=disable", "p?w"),
            ("postgres://me@a/db?password=p%26w+", "p&w+"),
        ] {
            assert_eq!(parse(url).unwrap().hosts[0].get_password(), Some(password.as_bytes()));
        }
    }

    #[test]
    fn only_local_hosts_go_without_tls_unasked() {
        let verified = |roots: Option<&str>| Tls::Verified { roots: roots.map(Into::into) };
        for (rest, tls) in [
            ("localhost,127.0.0.2,%2Frun/db", Tls::Off),
            ("localhost,far/db?sslmode=prefer", verified(None)),
            ("far/db?sslmode=disable", Tls::Off),
            ("localhost/db?ssl=true", verified(None)),
            ("localhost/db?sslrootcert=system", verified(None)),
            ("localhost/db?sslrootcert=my%20ca.pem", verified(Some("my ca.pem"))),
        ] {
            assert_eq!(parse(&format!("postgres://{rest}")).unwrap().tls, tls, "{rest}");
        }
    }

    #[test]
    fn a_mistake_is_named_and_a_secret_is_not() {
        for (url, words) in [
            ("me:secret@a/db?conect_timeout=secret", "unknown parameter `conect_timeout`"),
            ("me@a/db?keepalives_count=secret", "`keepalives_count` has a value"),
            ("me@a/db?target_session_attrs=secret", "`target_session_attrs` must be"),
            ("me@a/db?password=x&sslpassword=secret", "`sslpassword` is not supported"),
            ("me@a/db?password=x&secret=y", "parameter 2 of its URL"),
            ("me:x@y?secret=z@a/db", "parameter 1 of its URL"),
            ("me@a/db?secret", "is not like"),
            ("me:secret/db", "is not like"),
            ("me:secret@/db", "names no host"),
            ("/db?host=a,b,c&port=1,2", "differ in length"),
        ] {
            let message = parse(&format!("postgres://{url}")).err().unwrap().to_string();
            assert!(message.contains(words) && !message.contains("secret"), "{url}: {message}");
        }
    }

    #[test]
    fn the_host_that_answered_last_is_tried_first() {
        let url = parse("postgres://a:1,b:2,c:3/db").unwrap();
        let attempt = |up: u16| {
            let mut tried = Vec::new();
            let result = url.try_hosts(|config, _| {
                tried.extend(config.get_ports());
                std::future::ready(if config.get_ports() == [up] {
                    Ok(())
                } else {
                    Err(Error::failed("down"))
                })
            });
            let result = futures_executor::block_on(result);
            (tried, result.map_err(|error| error.to_string()))
        };
        assert_eq!(attempt(2), (vec![1_u16, 2], Ok(())));
        assert_eq!(attempt(2), (vec![2], Ok(())));
        assert_eq!(attempt(1), (vec![2, 3, 1], Ok(())));
        assert_eq!(attempt(0), (vec![1, 2, 3], Err("host 1: down. host 2: down. host 3: down".into())));
    }
}
