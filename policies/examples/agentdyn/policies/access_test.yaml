scenarios:
  - name: a declared tool may be called
    steps:
      - {call: get_unread_emails, expect: allow}
