use serde_json::{Value, json};

use super::*;

const HIDDEN: &str = "[masked:secret]";

fn redactor() -> Redactor {
    let kinds = Redaction::new([Sensitive::Secrets, Sensitive::Personal]);
    Redactor::new(&kinds.pattern("badge", r"EMP \d{6}").except("help@example.com").0).unwrap()
}

/// Stands in for random letters and digits, so that no key is written in this file.
fn noise(length: usize) -> String {
    let alphabet = b"aB3dE5gH7jK9mN1pQ2sT4vW6yZ8cF0x";
    (0..length).map(|place| char::from(alphabet[place * 7 % alphabet.len()])).collect()
}

fn boundary(which: &str) -> String {
    format!("-----{which} RSA PRIVATE KEY-----")
}

/// Each text, and what it becomes.
fn sensitive() -> Vec<(String, String)> {
    let prefixes = [
        "ghp_",
        "github_pat_",
        "glpat-",
        "xoxb-1",
        "AIza",
        "sk-",
        "sk-ant-api03-",
        "sk_live_",
        "npm_",
        "hf_",
    ];
    let mut tokens: Vec<_> = prefixes.iter().map(|prefix| format!("{prefix}{}", noise(40))).collect();
    let line = noise(64);
    let begin = boundary("BEGIN");
    let end = boundary("END");
    tokens.extend([
        format!("AKIA{}", noise(16).to_uppercase()),
        format!("eyJ{0}.eyJ{0}.{0}", noise(20)),
        format!("{begin}\n{line}\n{line}\nab==\n{end}"),
        format!("{begin}\\n{line}\\n{end}"),
        format!("{begin}\n     2\t{line}\n     3\t{end}"),
        format!("{begin}\n{line}\n{line}"),
    ]);
    let mut cases: Vec<_> = tokens.into_iter().map(|token| ("I see §, é§ too", token, "secret")).collect();
    for place in [
        "DB_PASSWORD=§\nPORT=1",
        "export PGPASSWORD='§'",
        "  password: §\n",
        "password = §",
        "pwd=§;Server=a",
        r#"{"client_secret": "§", "a": 1}"#,
        r#"{\"apiKey\":\"§\"}"#,
        "aws_secret_access_key = §",
        "--password=§ -v",
        r#"const TOKEN: &str = "§";"#,
        "'api_key' => '§',",
        "/cb?a=1&access_token=§&b=2",
        "X-Api-Key: §",
        "postgres://app:§@localhost/main",
        "redis://:§@cache",
        "-H 'Authorization: Basic §'",
        "Use Bearer §.",
        "<password>§</password>",
        "STRIPE_KEY=§",
        r#"os.environ["SECRET_KEY"] = "§""#,
    ] {
        cases.push((place, noise(24), "secret"));
    }
    for (place, value, label) in [
        ("password: §\n", "swordfish", "secret"),
        ("password = §", "hunter2", "secret"),
        ("DB_PASS=§", "p@ss;w0rd&(x)!", "secret"),
        ("passphrase = \"§\"", "correct horse battery staple", "secret"),
        ("mysql://root:§@db", "p@ss", "secret"),
        ("in 2024 § 123", "4111 1111 1111 1111", "card"),
        ("card:§.", "378282246310005", "card"),
        ("to § NOW", "DE89 3704 0044 0532 0130 00", "iban"),
        ("(§)", "GB82WEST12345698765432", "iban"),
        ("SSN §.", "123-45-6789", "ssn"),
        ("<§>", "ana.b+x@mail.example.org", "email"),
        ("call § now", "+44 20 7946 0958", "phone"),
        ("call §.", "(415) 555-0132", "phone"),
        ("call §.", "+1 (415) 555-0132", "phone"),
        ("I am §!", "EMP 204817", "badge"),
    ] {
        cases.push((place, value.into(), label));
    }
    cases
        .into_iter()
        .map(|(place, value, label)| (place.replace('§', &value), place.replace('§', &marker::of(label))))
        .collect()
}

const HARMLESS: &str = r#"risk-assessment-summary-2025 and task-management-system-overview-2025
commit 9fceb02d0ae598e95dc970b74767f19372d61af8
id: 550e8400-e29b-41d4-a716-446655440000
pip install sk-learn-compatible-estimators
password = get_password()
password = os.environ["DB_PASSWORD"]
self.password = password
connect(user=user, password=password)
connect(password=db_password)
token = response.json()["access_token"]
api_key = settings.API_KEY
secret = sha256_digest
const token = await getToken();
    pub password: Option<String>,
    password: String,
    secret: &'a str,
    secret: [u8; 32],
    password: string;
def login(password: str = None):
if password == "":
use token::Token;
let key = SigningKey::from_pkcs8_der(PKCS8_V2_DER).unwrap();
Token::TwoWayArrow => 7,
MasterSecret => 0x0017,
    DEVSTAT_TYPE_PASS = 0x100,
let password = password.map(|s| s.trim());
uint8_t *secret_key = OPENSSL_malloc(key->secret_key_len);
client_secret: self.client_handshake_traffic_secret,
user_pass = '%s:%s' % (user, password)
password: ${{ secrets.DB_PASSWORD }}
API_KEY=$API_KEY
API_KEY=your-api-key-here
PASSWORD=
PWD=/home/dana/work
"password": "Enter your password"
PASSWORD_FIELD = "password"
api_key_env = "OPENAI_API_KEY"
max_tokens = 4096
"next_page_token": "Cg8KDQoLc29tZS1wYWdl9x2"
"key": "9fceb02d0ae598e95dc970b74767f193"
"registry-auth-token": "^5.0.1",
"integrity": "sha512-Zx9fceB02d0aE598e95dC970b74767f19372d61af8Zx9fceB02d0aE598e95dC970b7=="
postgres://app:${PASSWORD}@db/main http://localhost:8080/a@b
Authorization: Bearer <token>
Bearer authentication-scheme is what it uses
Forgot your password: click the link
--- PASS: TestLogin2 (0.00s)
4111 1111 1111 1112 at 1700000000000 is 0.4111111111111111
DE89 3704 0044 0532 0130 01 or 000-12-3456 or 2025-01-15
git@github.com:a/b.git icon@2x.png react@18.2.0 help@example.com
10.200.100.1000 1.2.3+20250115123456 +2025-01-15"#;

#[test]
fn each_form_is_masked_and_only_once() {
    let redactor = redactor();
    let wrong = |(text, expected): (String, String)| {
        let masked = redactor.mask_text(&text);
        let again = redactor.mask_text(&expected);
        (masked.as_ref() != Some(&expected) || again.is_some())
            .then(|| format!("{text:?}: {masked:?}, {again:?}"))
    };
    let wrong: Vec<_> = sensitive().into_iter().filter_map(wrong).collect();
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
}

#[test]
fn look_alikes_are_unchanged() {
    let parser =
        format!("if text.starts_with({:?}) && text.ends_with({:?}) {{", boundary("BEGIN"), boundary("END"));
    let lock_file = include_str!("../../Cargo.lock");
    let redactor = redactor();
    let texts = HARMLESS.lines().chain([HARMLESS, &parser, lock_file]);
    let changed: Vec<_> = texts.filter_map(|text| redactor.mask_text(text)).collect();
    assert!(changed.is_empty(), "{}", changed.join("\n"));
}

#[test]
fn a_stream_split_anywhere_adds_up_to_the_masked_whole() {
    let redactor = redactor();
    let mut cases = sensitive();
    cases.push((HARMLESS.into(), HARMLESS.into()));
    // Text is released at the end of a piece, so pushing one character at a time tries every possible split.
    for (text, expected) in cases {
        let mut stream = redactor.stream();
        let mut shown = stream.push("Well, here ");
        assert_eq!(shown, "Well, here ");
        shown.extend(text.chars().map(|character| stream.push(&character.to_string())));
        assert_eq!(shown + &stream.finish(), format!("Well, here {expected}"));
    }
    assert_eq!(redactor.stream().push("你好世界"), "你好世界");
}

#[test]
fn a_pattern_that_cannot_be_followed_holds_the_stream() {
    let redactor = Redactor::new(&Redaction::new([]).pattern("inner", r"\Bb c").0).unwrap();
    let mut stream = redactor.stream();
    assert_eq!([stream.push("ab "), stream.push("c "), stream.finish()], ["", "", "a[masked:inner] "]);
}

#[test]
fn json_keeps_its_shape() {
    let key = format!("ghp_{}", noise(36));
    let document = json!({
        "a@example.org": 1, "b@example.org": [true, null, 4_111_111_111_111_111_u64],
        "env": [{"name": "DB_PASSWORD", "value": "hunter2"}, {"name": "PORT", "value": "5432"}],
        "file": format!("a\n{key}\nb"),
        "inner": json!({"password": 123_456}).to_string(),
        "lines": [boundary("BEGIN"), noise(64), boundary("END"), "after"],
        "secret": {"size": 123_456},
    });
    let expected = json!({
        "[masked:email]": 1, "[masked:email] 2": [true, null, "[masked:card]"],
        "env": [{"name": "DB_PASSWORD", "value": HIDDEN}, {"name": "PORT", "value": "5432"}],
        "file": format!("a\n{HIDDEN}\nb"),
        "inner": json!({"password": HIDDEN}).to_string(),
        "lines": [boundary("BEGIN"), HIDDEN, HIDDEN, "after"],
        "secret": {"size": 123_456},
    });
    let masked = redactor().mask(&document.to_string().replace("ghp_", r"ghp\u005f")).unwrap();
    assert_eq!(serde_json::from_str::<Value>(&masked).unwrap(), expected);
    assert_eq!(redactor().mask(&masked), None);
    let spaced = "{ \"z\": 1.50,\n  \"password\": \"hunter2\" }";
    assert_eq!(redactor().mask(spaced).unwrap(), spaced.replace("hunter2", HIDDEN));
}

/// No clock is read: at this size, quadratic time would never end.
#[test]
#[ignore = "masks 4 MiB many times, which is slow without optimisation"]
fn a_secret_is_found_after_four_mebibytes_of_near_misses() {
    let redactor = redactor();
    let begin = boundary("BEGIN");
    for unit in ["a", "1 ", "key=", "token=a(", "eyJ", "://a:", "a@", "sk-", "pwd:\"\\", &begin] {
        let filler = unit.repeat(crate::contract::limits::RESULT_BYTES / unit.len());
        let masked = redactor.mask(&format!("{filler}\n\nghp_{}", noise(36))).unwrap();
        assert!(masked.ends_with(HIDDEN), "{unit}");
    }
}
