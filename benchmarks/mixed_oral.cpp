// The oral one-compartment model of mixed.py, for TMB.
#include <TMB.hpp>

template <class Type> Type objective_function<Type>::operator()() {
  DATA_IVECTOR(subject);
  DATA_VECTOR(hours);
  DATA_VECTOR(dose);
  DATA_VECTOR(conc);
  PARAMETER_VECTOR(typical);  // the logs of ka, CL and V
  PARAMETER_VECTOR(log_omega);
  PARAMETER(log_sigma);
  PARAMETER_ARRAY(eta);  // subjects by 3

  vector<Type> a = eta.col(0), c = eta.col(1), v = eta.col(2), omega = exp(log_omega);
  Type loglik = dnorm(a, Type(0), omega(0), true).sum() + dnorm(c, Type(0), omega(1), true).sum() +
                dnorm(v, Type(0), omega(2), true).sum();

  vector<Type> absorption = exp(typical(0) + a), volume = exp(typical(2) + v);
  vector<Type> elimination = exp(typical(1) + c) / volume;
  vector<Type> height = absorption / (volume * (absorption - elimination));
  vector<Type> mean(conc.size());
  for (int row = 0; row < conc.size(); row++) {
    int who = subject(row);
    Type shape = exp(-elimination(who) * hours(row)) - exp(-absorption(who) * hours(row));
    mean(row) = dose(row) * height(who) * shape;
  }
  return -loglik - dnorm(conc, mean, exp(log_sigma), true).sum();
}
