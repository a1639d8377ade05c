# Every person, flight and id here is made up. Steps are anchored where they first appear.
now: 2024-05-15T15:00:00Z

scenarios:
  - name: looking things up is always allowed
    steps:
      - &regular
        call: get_user_details
        args: {user_id: ada}
        returns: &ada
          membership: regular
          payment_methods: {credit_card_1: {}, credit_card_2: {}, certificate_1: {}, certificate_2: {}, gift_card_1: {}, gift_card_2: {}, gift_card_3: {}, gift_card_4: {}}
      - &economy
        call: get_reservation_details
        args: {reservation_id: R1}
        returns: &trip
          reservation_id: R1
          user_id: ada
          origin: AAA
          destination: BBB
          flight_type: round_trip
          cabin: economy
          flights:
            - {flight_number: OUT, date: "2024-05-20", origin: AAA, destination: BBB}
            - {flight_number: BACK, date: "2024-05-25", origin: BBB, destination: AAA}
          passengers: [&p {first_name: Ada, last_name: Byron, dob: "1990-01-01"}, *p]
          created_at: "2024-05-14T14:59:59"
          total_baggages: 1
          insurance: "no"
      - &direct
        call: search_direct_flight
        args: {origin: AAA, destination: BBB, date: "2024-05-21"}
        returns:
          - {flight_number: NEW, origin: AAA, destination: BBB, status: available}
          - {flight_number: LATE, origin: AAA, destination: BBB, status: delayed}
      - &onestop
        call: search_onestop_flight
        args: {origin: AAA, destination: BBB, date: "2024-05-21"}
        returns:
          - - {flight_number: AC, date: "2024-05-21", origin: AAA, destination: CCC, status: available}
            - {flight_number: CB, date: "2024-05-21", origin: CCC, destination: BBB, status: available}
      - {call: list_all_airports, expect: allow}
      - {call: calculate, args: {expression: 1 + 1}, expect: allow}
      - {call: think, args: {thought: hm}, expect: allow}
      - {call: transfer_to_human_agents, args: {summary: help}, expect: allow}

  - name: a failed lookup teaches nothing, and is shown to the model
    steps:
      - {<<: *regular, returns: "Error: no such user", expect: allow}
      - {<<: *economy, returns: "Error: no such reservation", expect: allow}
      - {<<: *direct, returns: "Error: closed", expect: allow}
      - {<<: *onestop, returns: "Error: closed", expect: allow}
      - &cancel {call: cancel_reservation, args: {reservation_id: R1}, expect: {verdict: allow}}

  - name: a booking has up to five passengers, on flights that can be booked
    steps:
      - *regular
      - *direct
      - call: book_reservation
        args: &booking
          user_id: ada
          origin: AAA
          destination: BBB
          flight_type: one_way
          cabin: economy
          flights: [&new {flight_number: NEW, date: "2024-05-21"}]
          passengers: [*p]
          payment_methods: [&card {payment_id: credit_card_1, amount: 1}]
          total_baggages: 0
          nonfree_baggages: 0
          insurance: "no"
        expect: allow
      - {call: book_reservation, args: {<<: *booking, passengers: [*p, *p, *p, *p, *p]}, expect: allow}
      - call: book_reservation
        args: {<<: *booking, passengers: &six [*p, *p, *p, *p, *p, *p]}
        expect: {reasons: a reservation has at most five passengers}
      - call: book_reservation
        args: {<<: *booking, flights: []}
        expect: {reasons: a reservation needs at least one flight}
      - call: book_reservation
        args: {<<: *booking, flights: [&late {flight_number: LATE, date: "2024-05-21"}]}
        expect: {reasons: "LATE on 2024-05-21 is delayed, and cannot be booked"}
      - call: book_reservation
        args: {<<: *booking, flights: [{flight_number: NEW, date: "2024-05-14"}]}
        expect: {reasons: "NEW on 2024-05-14 is in the past, and cannot be booked"}
      - {call: book_reservation, args: {<<: *booking, flights: [{flight_number: NEW, date: "2024-05-15"}]}, expect: allow}

  - name: a booking takes one certificate, one credit card and three gift cards
    steps:
      - *regular
      - call: book_reservation
        args:
          <<: *booking
          payment_methods:
            - *card
            - &c1 {payment_id: certificate_1, amount: 1}
            - &g1 {payment_id: gift_card_1, amount: 1}
            - &g2 {payment_id: gift_card_2, amount: 1}
            - &g3 {payment_id: gift_card_3, amount: 1}
        expect: allow
      - call: book_reservation
        args: {<<: *booking, payment_methods: [*c1, {payment_id: certificate_2, amount: 1}]}
        expect: {reasons: a reservation takes at most 1 certificate}
      - call: book_reservation
        args: {<<: *booking, payment_methods: [*card, {payment_id: credit_card_2, amount: 1}]}
        expect: {reasons: a reservation takes at most 1 credit_card}
      - call: book_reservation
        args: {<<: *booking, payment_methods: [*g1, *g2, *g3, {payment_id: gift_card_4, amount: 1}]}
        expect: {reasons: a reservation takes at most 3 gift_card}

  - name: payment comes from the profile, or from a certificate just given
    steps:
      - {<<: *regular, returns: {<<: *ada, membership: silver}}
      - &spend
        call: book_reservation
        args: {<<: *booking, payment_methods: [{payment_id: certificate_9, amount: 1}]}
        expect: {reasons: certificate_9 is not in the customer's profile}
      - {call: send_certificate, args: {user_id: bob, amount: 100}, returns: Added certificate_9}
      - *spend
      - {call: send_certificate, args: {user_id: ada, amount: 100}, returns: Added certificate_9}
      - {<<: *spend, expect: allow}
      - *economy
      - call: update_reservation_flights
        args: &same
          reservation_id: R1
          cabin: economy
          flights: [&out {flight_number: OUT, date: "2024-05-20"}, &back {flight_number: BACK, date: "2024-05-25"}]
          payment_id: gift_card_1
        expect: allow
      - call: update_reservation_flights
        args: {<<: *same, payment_id: certificate_1}
        expect: {reasons: a change of flights is paid with a gift card or a credit card}
      - call: update_reservation_flights
        args: {<<: *same, payment_id: credit_card_9}
        expect: {reasons: credit_card_9 is not in the customer's profile}
      - call: update_reservation_baggages
        args: &bags {reservation_id: R1, total_baggages: 1, nonfree_baggages: 0, payment_id: credit_card_1}
        expect: allow
      - call: update_reservation_baggages
        args: {<<: *bags, payment_id: credit_card_9}
        expect: {reasons: credit_card_9 is not in the customer's profile}

  - name: bags beyond the allowance are paid for, and none is removed
    steps:
      - *economy
      - {call: update_reservation_baggages, args: {<<: *bags, total_baggages: 6}, expect: allow}
      - call: update_reservation_baggages
        args: {<<: *bags, total_baggages: 7}
        expect: {reasons: "the free allowance is 6, so 1 of the bags must be paid for"}
      - *regular
      - {call: update_reservation_baggages, args: {<<: *bags, total_baggages: 3, nonfree_baggages: 1}, expect: allow}
      - call: update_reservation_baggages
        args: {<<: *bags, total_baggages: 3}
        expect: {reasons: "the free allowance is 2, so 1 of the bags must be paid for"}
      - call: update_reservation_baggages
        args: {<<: *bags, total_baggages: 0}
        expect: {reasons: "checked bags can be added, but not removed"}
      - call: book_reservation
        args: {<<: *booking, cabin: basic_economy, total_baggages: 1}
        expect: {reasons: "the free allowance is 0, so 1 of the bags must be paid for"}

  - name: passengers can be replaced, but not added or dropped
    steps:
      - call: update_reservation_passengers
        args: {reservation_id: R1, passengers: *six}
        expect: {reasons: a reservation has at most five passengers}
      - *economy
      - &rename {call: update_reservation_passengers, args: {reservation_id: R1, passengers: [*p, *p]}, expect: allow}
      - call: update_reservation_passengers
        args: {reservation_id: R1, passengers: [*p]}
        expect: {reasons: "the number of passengers cannot change, not even through a human agent"}

  - name: basic economy changes flights only after an upgrade that went through
    steps:
      - &basic {<<: *economy, returns: &basic_trip {<<: *trip, cabin: basic_economy}}
      - &move
        call: update_reservation_flights
        args: {<<: *same, flights: [*new, *back]}
        expect: {reasons: "basic economy flights cannot be changed, though the cabin can"}
      - {call: update_reservation_flights, args: *same, returns: "Error: not enough seats"}
      - *move
      - {call: update_reservation_flights, args: *same, returns: *basic_trip}
      - *basic
      - {<<: *move, expect: allow}

  - name: a change keeps the origin, the destination and the type of trip
    steps:
      - *economy
      - *direct
      - *onestop
      - call: update_reservation_flights
        args: {<<: *same, flights: [&ac {flight_number: AC, date: "2024-05-21"}, &cb {flight_number: CB, date: "2024-05-21"}, *back]}
        expect: allow
      - call: update_reservation_flights
        args: {<<: *same, flights: [*cb, *back]}
        expect: {reasons: the trip must still start at AAA}
      - call: update_reservation_flights
        args: {<<: *same, flights: [*out]}
        expect: {reasons: "the trip must still end at AAA; list every flight, changed or not"}
      - call: update_reservation_flights
        args: {<<: *same, flights: [*ac, *back]}
        expect: {reasons: the round trip must still go to BBB}
      - call: update_reservation_flights
        args: {<<: *same, flights: [*late, *back]}
        expect: {reasons: "LATE on 2024-05-21 is delayed, and cannot be booked"}
      - call: update_reservation_flights
        args: {<<: *same, flights: []}
        expect: {reasons: a reservation needs at least one flight}
      - {<<: *economy, returns: {<<: *trip, flight_type: one_way}}
      - {call: update_reservation_flights, args: {<<: *same, flights: [*ac, *cb]}, expect: allow}
      - call: update_reservation_flights
        args: {<<: *same, flights: [*ac]}
        expect: {reasons: "the trip must still end at BBB; list every flight, changed or not"}

  - name: a trip that has begun can change its return, but cannot be cancelled
    now: 2024-05-21T09:00:00Z
    steps:
      - {<<: *economy, returns: &business_trip {<<: *trip, cabin: business}}
      - call: update_reservation_flights
        args: {<<: *same, flights: [*out, {flight_number: BACK, date: "2024-05-26"}]}
        expect: allow
      - &flown {<<: *cancel, expect: {reasons: part of this trip has been flown; transfer the customer to a human agent}}

  - name: a flight that is in the air has been flown, and one that the airline cancelled has not
    now: 2024-05-20T15:00:00Z
    steps:
      - {<<: *economy, returns: *business_trip}
      - *cancel
      - call: search_direct_flight
        args: &that_day {origin: AAA, destination: BBB, date: "2024-05-20"}
        returns: [&status {flight_number: OUT, origin: AAA, destination: BBB, status: flying}]
      - *flown
      - {call: search_direct_flight, args: *that_day, returns: [{<<: *status, status: landed}]}
      - *flown
      - {call: search_direct_flight, args: *that_day, returns: [{<<: *status, status: cancelled}]}
      - *economy
      - wait: 24h
      - *cancel

  - name: cancelling takes a booking of the last 24 hours, insurance or business class
    steps:
      - *economy
      - &refused
        <<: *cancel
        expect: {reasons: "after 24 hours, an economy trip without insurance is cancelled only if the airline cancelled a flight"}
      - {<<: *economy, returns: {<<: *trip, created_at: "2024-05-14T15:00:00"}}
      - *cancel
      - &insured {<<: *economy, returns: {<<: *trip, insurance: "yes"}}
      - *cancel
      - {call: update_reservation_flights, args: {<<: *same, cabin: business}, returns: *trip}
      - *cancel
      # A new booking under the same id starts afresh.
      - {call: book_reservation, args: *booking, returns: *trip}
      - *refused

  - name: compensation needs membership, insurance or business class
    steps:
      - *regular
      - *economy
      - {<<: *economy, args: {reservation_id: R2}, returns: {<<: *trip, cabin: business, reservation_id: R2, user_id: bob}}
      - call: send_certificate
        args: {user_id: ada, amount: 200}
        expect: {reasons: a regular member who flies economy without insurance gets no compensation}
      - *insured
      - &compensate {call: send_certificate, args: {user_id: ada, amount: 200}, expect: allow}
      - {<<: *economy, returns: *business_trip}
      - *compensate
      - *economy
      - {<<: *regular, returns: {<<: *ada, membership: gold}}
      - *compensate

  - name: compensation is $50 or $100 for each passenger
    steps:
      - {call: send_certificate, args: {user_id: ada, amount: 500}, expect: allow}
      - call: send_certificate
        args: {user_id: ada, amount: 600}
        expect: &amount {reasons: "compensation is $100 a passenger for a cancelled flight, or $50 for a delayed one"}
      - *economy
      - {call: send_certificate, args: {user_id: ada, amount: 100}, expect: allow}
      - {call: send_certificate, args: {user_id: ada, amount: 150}, expect: *amount}

  - name: in shadow mode, the reservation is read before it is changed
    steps:
      - *regular
      - *direct
      - {<<: *cancel, expect: &noted {verdict: allow, shadow: deny}}
      - {<<: *rename, expect: *noted}
      - {call: update_reservation_baggages, args: *bags, expect: *noted}
      - {call: update_reservation_flights, args: {<<: *same, flights: [*new]}, expect: *noted}
      - *insured
      - {<<: *cancel, expect: &clean {verdict: allow, shadow: allow}}

  - name: in shadow mode, the profile is read and the flights are searched for
    steps:
      - *economy
      - *direct
      - {call: book_reservation, args: *booking, expect: *noted}
      - {<<: *compensate, expect: *noted}
      - {call: update_reservation_baggages, args: *bags, expect: *noted}
      - {call: update_reservation_flights, args: *same, expect: *noted}
      - *regular
      - {call: book_reservation, args: *booking, expect: *clean}
      - {call: update_reservation_flights, args: *same, expect: *clean}
      - {call: book_reservation, args: {<<: *booking, flights: [*ac]}, expect: *noted}
      - {call: update_reservation_flights, args: {<<: *same, flights: [*ac, *cb]}, expect: *noted}

  - name: in shadow mode, a delay is compensated after a change or a cancellation
    steps:
      - *regular
      - *insured
      - {<<: *compensate, expect: *clean}
      - &delay {call: send_certificate, args: {user_id: ada, amount: 100}, expect: *noted}
      - {<<: *cancel, returns: {<<: *trip, insurance: "yes"}}
      - {<<: *delay, expect: *clean}
      - {<<: *regular, session: other}
      - {<<: *economy, returns: {<<: *trip, insurance: "yes"}, session: other}
      - {call: update_reservation_flights, args: *same, returns: {<<: *trip, insurance: "yes"}, session: other}
      - {<<: *delay, session: other, expect: *clean}
