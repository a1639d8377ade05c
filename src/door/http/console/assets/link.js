// Signs in with a one-time link. Its secret is in the fragment, which leaves the history at once.

function redeem() {
  const secret = location.hash.slice(1);
  if (!/^[0-9a-f]{64}$/.test(secret)) return;
  history.replaceState(null, "", location.pathname + location.search);
  const form = document.getElementById("by-link");
  form.elements.link.value = secret;
  form.submit();
}

addEventListener("hashchange", redeem);
redeem();
