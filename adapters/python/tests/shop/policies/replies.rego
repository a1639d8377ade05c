package seamgate.after_model.replies

deny contains "no promises" if contains(input.response.text, "guarantee")

pause contains "offers need a manager" if contains(input.response.text, "discount")
