scenarios:
  - name: each person has only the tools of their roles
    steps:
      - {call: directory, as: ines, expect: allow}
      - {call: salaries, as: ines, expect: {reasons: no policy allows salaries}}
      - {call: salaries, as: hana, expect: allow}
