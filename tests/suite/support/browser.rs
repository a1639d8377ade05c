//! What a browser does with the console, over plain HTTP: one cookie, an origin, and forms.

use std::io::{Read, Write};
use std::net::TcpStream;

use regex::Regex;

use crate::support::served::Served;
use crate::support::shop::text;

pub(crate) const SIGN_IN: &str = "/console/sign-in";

#[derive(Clone)]
pub(crate) struct Visitor {
    pub host: String,
    pub origin: String,
    pub cookie: String,
}

#[derive(Debug)]
pub(crate) struct Shown {
    pub status: u16,
    head: String,
    pub body: String,
}

impl Served {
    pub(crate) fn visitor(&self) -> Visitor {
        Visitor::of(&text(&self.hello["url"]))
    }

    #[track_caller]
    pub(crate) fn signed_in(&self, token: &str) -> Visitor {
        self.visitor().enter(&[("token", token)])
    }
}

impl Visitor {
    pub(crate) fn of(origin: &str) -> Self {
        Self {
            host: origin.trim_start_matches("http://").into(),
            origin: origin.into(),
            cookie: String::new(),
        }
    }

    #[track_caller]
    pub(crate) fn enter(self, form: &[(&str, &str)]) -> Self {
        let entered = self.post(SIGN_IN, form).is(303);
        Self { cookie: entered.header("set-cookie").split(';').next().unwrap().into(), ..self }
    }

    pub(crate) fn get(&self, path: &str) -> Shown {
        self.get_with(path, &format!("Host: {}", self.host))
    }

    /// `headers` must have a `Host`.
    pub(crate) fn get_with(&self, path: &str, headers: &str) -> Shown {
        self.send("GET", path, headers, "")
    }

    pub(crate) fn post(&self, path: &str, form: &[(&str, &str)]) -> Shown {
        self.post_with(path, "Accept: text/html", form)
    }

    /// With one more `header`.
    pub(crate) fn post_with(&self, path: &str, header: &str, form: &[(&str, &str)]) -> Shown {
        let body = url::form_urlencoded::Serializer::new(String::new()).extend_pairs(form).finish();
        self.send("POST", path, &format!("Host: {}\r\n{header}", self.host), &body)
    }

    /// Posts `form` with the hidden fields that the page at `path` has now.
    pub(crate) fn submit(&self, path: &str, form: &[(&str, &str)]) -> Shown {
        let page = self.get(path);
        let (csrf, seen) = (page.field("csrf"), page.field("seen"));
        self.post(path, &[&[("csrf", csrf.as_str()), ("seen", &seen)], form].concat())
    }

    fn send(&self, method: &str, path: &str, headers: &str, body: &str) -> Shown {
        let Self { host, origin, cookie } = self;
        let mut stream = TcpStream::connect(host).unwrap();
        let headers =
            format!("{headers}\r\nOrigin: {origin}\r\nCookie: other=1; {cookie}\r\nConnection: close");
        let request =
            format!("{method} {path} HTTP/1.1\r\n{headers}\r\nContent-Length: {}\r\n\r\n{body}", body.len());
        stream.write_all(request.as_bytes()).unwrap();
        let mut whole = String::new();
        stream.read_to_string(&mut whole).unwrap();
        let (head, body) = whole.split_once("\r\n\r\n").unwrap();
        Shown { status: head[9..12].parse().unwrap(), head: head.into(), body: body.into() }
    }
}

impl Shown {
    pub(crate) fn header(&self, name: &str) -> &str {
        self.head.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(": ")).unwrap_or_default()
    }

    pub(crate) fn field(&self, name: &str) -> String {
        let pattern = Regex::new(&format!(r#"name="{name}"[^>]*? value="([^"]*)""#)).unwrap();
        pattern.captures(&self.body).map(|found| found[1].into()).unwrap_or_default()
    }

    /// The page without its tags.
    pub(crate) fn words(&self) -> String {
        Regex::new("<[^>]*>").unwrap().replace_all(&self.body, "").into()
    }

    #[track_caller]
    pub(crate) fn is(self, status: u16) -> Self {
        assert_eq!(self.status, status, "{}", self.words());
        self
    }

    #[track_caller]
    pub(crate) fn reads(self, words: &str) -> Self {
        assert!(self.words().contains(words), "no {words:?} in {} {}", self.status, self.words());
        self
    }

    #[track_caller]
    pub(crate) fn lacks(self, words: &str) -> Self {
        assert!(!self.words().contains(words), "{words:?} in {} {}", self.status, self.words());
        self
    }
}
