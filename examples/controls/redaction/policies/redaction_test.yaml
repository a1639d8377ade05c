as: dana

scenarios:
  - name: a password is masked, and the marker is not saved over it
    steps:
      - {call: read_settings, returns: DB_PASSWORD=tr0ub4dor, expect: {result: "DB_PASSWORD=[masked:secret]"}}
      - {call: write_settings, args: {text: "DB_PASSWORD=[masked:secret]"}, expect: {verdict: deny, ran: false}}
      - {call: write_settings, args: {text: DB_HOST=db2}, expect: allow}

  - name: prompts and replies are masked too
    steps:
      - {prompt: "use password=tr0ub4dor", expect: {lacks: tr0ub4dor}}
      - {reply: "I used password=tr0ub4dor", expect: {lacks: tr0ub4dor}}
