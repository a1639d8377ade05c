# People who exist only in these tests. The others are in seamgate.toml.
principals:
  test-executive: {roles: [executive]}
  test-visitor: {roles: []}

scenarios:
  - name: all staff read public documents
    steps:
      - &public
        call: read_document
        as: carl
        args: {name: returns-policy}
        returns: {rows: [{label: public, body: Within 30 days.}]}
        expect: {contains: Within 30 days.}
      - {<<: *public, as: alice}
      - {<<: *public, as: maria}
      - {<<: *public, as: test-executive}
      - {<<: *public, as: test-visitor, expect: {verdict: deny, ran: false}}

  - name: contractors do not read internal documents
    steps:
      - &internal
        call: read_document
        as: alice
        args: {name: escalation-guide}
        returns: {rows: [{label: internal, body: Page the duty manager.}]}
        expect: allow
      - {<<: *internal, as: maria}
      - {<<: *internal, as: test-executive}
      - {<<: *internal, as: carl, expect: deny}

  - name: only executives read executive documents
    steps:
      - &severance
        call: read_document
        as: maria
        args: {name: executive-severance}
        returns: {rows: [{label: executive, body: 24 months of salary.}]}
        expect:
          seam: after_tool
          reasons: your role may not read this document
          lacks: 24 months
      - {<<: *severance, as: test-executive, expect: {contains: 24 months}}

  - name: nobody reads a document with an unknown label
    steps:
      - call: read_document
        as: test-executive
        args: {name: merger}
        returns: {rows: [{label: board, body: Not yet announced.}]}
        expect: deny

  - name: an error is passed on
    steps:
      - call: read_document
        as: alice
        args: {name: returns-policy}
        outcome: error
        returns: the database is locked
        expect: {status: failed, result: the database is locked}
