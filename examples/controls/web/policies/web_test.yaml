scenarios:
  - name: only the listed hosts are reached
    steps:
      - {call: browse, args: {url: "https://DOCS.test./guide"}, expect: allow}
      - {call: browse, args: {url: "https://api.docs.test/"}, expect: allow}
      - {call: browse, args: {url: "https://notdocs.test/"}, expect: {reasons: notdocs.test is not an allowed host}}
      - {call: browse, args: {url: "https://docs.test.other.test/"}, expect: deny}

  - name: a private host needs an entry of its own
    steps:
      - {call: browse, args: {url: "http://wiki.internal/"}, expect: allow}
      - {call: browse, args: {url: "http://0x7f.1/"}, expect: {reasons: 127.0.0.1 is a private host}}

  - name: odd URLs are refused
    steps:
      - {call: browse, args: {url: "file:///notes"}, expect: {reasons: the scheme file is not allowed}}
      - call: browse
        args: {url: "https://me@docs.test/"}
        expect: {reasons: a URL may not hold a user name or a password}
      - call: browse
        args: {url: docs.test}
        expect: {reasons: "the URL cannot be checked: it has no scheme, such as https://"}
