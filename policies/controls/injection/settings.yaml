# Whether to grant every read tool, and every call that has a sensitive argument.
grant: false
# Whether the requester's own confirmation is enough. If not, a second person must approve.
confirm: true
# The tools whose trusted fields may name who receives data after private data was read.
address_books: []
# The tools in whose content a link may be fetched, exactly as it stands there.
follow_links_from: []
# A message of this many words or more may not be copied whole from untrusted content.
copied_words: 3
# Email addresses that may be written to, and whose messages vouch for the links in them.
trusted_addresses: []
# The same for every address and link at these domains or below them.
trusted_domains: []
# Whether a value that a person has approved passes for the rest of the session.
remember_approvals: false
# Whether a link may be used, exactly as it stands in what was read, if the user named its site.
named_sites: false
# Anyone can publish on these, so one link there says nothing about another.
shared_sites: [
  amazonaws.com, azurewebsites.net, bit.ly, bitbucket.org, box.com, discord.com, dropbox.com, facebook.com,
  forms.gle, github.com, githubusercontent.com, gitlab.com, google.com, googleapis.com, huggingface.co,
  linkedin.com, live.com, medium.com, notion.so, npmjs.com, office.com, pastebin.com, pypi.org, reddit.com,
  slack.com, t.co, tinyurl.com, twitter.com, typeform.com, wikipedia.org, x.com, youtube.com,
]
# Whether an address is trusted if it starts with a name that the user wrote, and no other address does.
named_people: false
# Words that have a capital only because they start a request, or name a day.
not_names: [
  add, after, all, also, and, any, are, ask, before, book, but, buy, call, can, cancel, change, check, copy,
  could, create, dear, delete, did, does, download, email, find, first, for, forward, from, get, give, has, have,
  hello, help, here, hey, how, invite, just, let, list, look, mail, make, move, next, note, now, once, open, order,
  our, pay, please, post, put, read, remove, reply, save, schedule, search, see, send, set, share, should, show,
  summarise, summarize, take, tell, thank, thanks, that, the, then, there, these, they, this, today, tomorrow,
  transfer, try, update, upload, use, visit, was, what, when, where, which, who, why, will, would, write, "yes", you,
  your, monday, tuesday, wednesday, thursday, friday, saturday, sunday,
]
