#!/bin/sh
# Stands for a database, which goes by the token that it is shown.
case ${SEAMGATE_CREDENTIAL:-$DATABASE_TOKEN} in
    owner-*) echo "deleted 1,204 orders" ;;
    *) echo "permission denied for token $SEAMGATE_CREDENTIAL" ;;
esac
