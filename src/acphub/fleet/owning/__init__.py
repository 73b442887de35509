"""This hub's own sessions in the fleet: publishing them, and answering calls about them."""
