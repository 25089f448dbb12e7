//! `sledger web`. Other users, nginx and Passenger are in `tests/slurm/privacy`.

mod api;
mod browser;
mod figures;
mod guards;
mod lists;
mod periods;
mod rankings;
mod sections;
mod site;
mod tables;

use std::{
    io::{BufRead, BufReader, Read, Write},
    net::TcpStream,
    os::unix::net::UnixStream,
    process::{Child, Stdio},
};

use base64::{Engine, engine::general_purpose::STANDARD};
use regex::Regex;

use crate::support::*;

pub struct Portal {
    child: Child,
    /// Its first line of output.
    pub url: String,
}

#[derive(Debug)]
pub struct Answer {
    pub status: u16,
    pub head: String,
    pub body: String,
}

impl Portal {
    pub fn start(sandbox: &Sandbox, options: &[&str]) -> Self {
        let mut command = sandbox.command(&[&["web"], options].concat());
        let mut child = command.stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
        let url = BufReader::new(child.stdout.take().unwrap()).lines().next().expect("it has ended").unwrap();
        Self { child, url }
    }

    /// `HOST:PORT`
    pub fn address(&self) -> &str {
        self.url.split('/').nth(2).unwrap()
    }

    pub fn secret(&self) -> &str {
        self.url.split_once("?token=").map_or("", |(_, secret)| secret)
    }

    /// Sends these bytes, and reads until the portal closes the connection.
    pub fn send(&self, request: &str) -> Answer {
        fn exchange(mut stream: impl Read + Write, request: &str) -> Vec<u8> {
            let mut bytes = Vec::new();
            // A refusal may come, and the connection end, before all is sent.
            let _ = stream.write_all(request.as_bytes());
            let _ = stream.read_to_end(&mut bytes);
            bytes
        }
        let bytes = match self.url.strip_prefix("http://unix:").and_then(|rest| rest.split_once(':')) {
            Some((path, _)) => exchange(UnixStream::connect(path).unwrap(), request),
            None => exchange(TcpStream::connect(self.address()).unwrap(), request),
        };
        let text = String::from_utf8(bytes).unwrap();
        let (head, body) = text.split_once("\r\n\r\n").unwrap_or_else(|| panic!("no answer: {text:?}"));
        Answer { status: head[9..12].parse().unwrap(), head: head.into(), body: body.into() }
    }

    /// `headers` are whole lines. In HTTP 1.0, an answer comes in one piece.
    pub fn get_with(&self, path: &str, headers: &str) -> Answer {
        self.send(&format!("GET {path} HTTP/1.0\r\n{headers}\r\n"))
    }

    pub fn credentials(&self) -> String {
        with_password(self.secret())
    }

    /// As a browser that has been to the first URL.
    pub fn get(&self, path: &str) -> Answer {
        self.get_with(path.split('#').next().unwrap(), &self.credentials())
    }

    #[track_caller]
    pub fn page(&self, path: &str) -> String {
        let answer = self.get(path);
        assert_eq!(answer.status, 200, "{path}: {}", answer.body);
        answer.body
    }
}

pub fn with_password(password: &str) -> String {
    format!("Host: localhost\r\nAuthorization: Basic {}\r\n", STANDARD.encode(format!("me:{password}")))
}

impl Drop for Portal {
    fn drop(&mut self) {
        self.child.kill().and_then(|()| self.child.wait()).unwrap();
    }
}

/// The text that HTML stands for.
fn plain(html: &str) -> String {
    let entities = [("&#34;", "\""), ("&#39;", "'"), ("&#60;", "<"), ("&#62;", ">"), ("&#38;", "&")];
    entities.iter().fold(html.to_owned(), |text, (entity, sign)| text.replace(entity, sign))
}

/// The first group of each match, as text.
pub fn found(html: &str, pattern: &str) -> Vec<String> {
    Regex::new(pattern).unwrap().captures_iter(html).map(|found| plain(&found[1])).collect()
}

pub fn headline(html: &str, label: &str) -> String {
    let figures = found(html, &format!("<dt>{label}</dt><dd>(?:<a [^>]*>)?([^<]*)"));
    figures.into_iter().next().unwrap_or_else(|| panic!("no {label} in {html}"))
}

/// Where the first link with this text leads.
pub fn link(html: &str, text: &str) -> Option<String> {
    found(html, &format!(r#"href="([^"]*)"[^>]*>{}</a>"#, regex::escape(text))).into_iter().next()
}

pub fn job_ids(html: &str) -> Vec<String> {
    found(html, r#"<td class="job_id"><a [^>]*>([^<]*)"#)
}

/// Those above a page's figures.
pub fn caveats(html: &str) -> Vec<String> {
    let lists = Regex::new(r#"<ul class="caveats[^>]*>(.*?)</ul>"#).unwrap();
    lists.captures_iter(html).flat_map(|list| found(&list[1], "<li>([^<]*)")).collect()
}
